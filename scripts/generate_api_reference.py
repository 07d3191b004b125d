"""Write `docs/api.md` from the docstrings of the names that `pdrscan` exports: `make docs`."""

import textwrap
from collections.abc import Iterator
from pathlib import Path

import griffe

ROOT = Path(__file__).parents[1]
REFERENCE_PATH = ROOT / "docs" / "api.md"
MAX_LINE_LENGTH = 100
HEADER = """# API reference

Generated from the docstrings by `make docs`. [Python](python.md) has examples."""


def render_reference() -> str:
    """Return the Markdown text of the reference. The source is parsed, not imported."""
    package = griffe.load("pdrscan", search_paths=[ROOT / "src"], docstring_parser="google")
    exports = [
        member.final_target
        for name, member in sorted(package.members.items())
        if member.is_alias and member.target_path.startswith("pdrscan.")
    ]
    exports.sort(key=lambda export: export.is_class)
    index_rows = [
        f"| [`{export.name}`](#{export.name.lower()}) | {get_summary(export)} |"
        for export in exports
    ]
    blocks = [HEADER, "\n".join(["| name | summary |", "|---|---|", *index_rows])]
    for export in exports:
        blocks += [f"## {export.name}", *render_object(export, f"pdrscan.{export.name}")]
    return "\n\n".join(blocks) + "\n"


def get_summary(definition: griffe.Object) -> str:
    if definition.docstring is None:
        raise ValueError(f"{definition.path}: an exported name must have a docstring")
    return join_lines(definition.docstring.value.split("\n\n")[0])


def render_object(definition: griffe.Object, display_name: str) -> Iterator[str]:
    if definition.is_function:
        yield format_signature(definition, display_name)
    elif "__init__" in definition.members and "dataclass" not in definition.labels:
        yield format_signature(definition["__init__"], display_name)
    yield from render_docstring(definition)
    if not definition.is_class:
        return
    base_names = [str(base) for base in definition.bases]
    if "StrEnum" in base_names:
        members = (member for name, member in definition.members.items() if name.isupper())
        values = (str(member.value).strip("'") for member in members)
        yield f"A `StrEnum` with the values {', '.join(f'`{value}`' for value in values)}."
    elif base_names:
        yield f"A subclass of `{'`, `'.join(base_names)}`."
    for name, member in definition.members.items():
        if member.docstring and not name.startswith("_"):
            yield f"### {definition.name}.{name}"
            yield from render_object(member, name)


def format_signature(function: griffe.Function, display_name: str) -> str:
    parameters = []
    for parameter in function.parameters:
        if parameter.name in ("self", "cls"):
            continue
        if parameter.kind == griffe.ParameterKind.keyword_only and "*" not in parameters:
            parameters.append("*")
        default = "" if parameter.default is None else f" = {parameter.default}"
        parameters.append(f"{parameter.name}: {parameter.annotation}{default}")
    returns = f" -> {function.returns}" if function.returns else ""
    signature = f"{display_name}({', '.join(parameters)}){returns}"
    if len(signature) > MAX_LINE_LENGTH:
        parameter_lines = textwrap.indent(",\n".join(parameters), "    ")
        signature = f"{display_name}(\n{parameter_lines},\n){returns}"
    return f"```python\n{signature}\n```"


def render_docstring(definition: griffe.Object) -> Iterator[str]:
    kinds = griffe.DocstringSectionKind
    for section in definition.docstring.parse(warnings=False, returns_multiple_items=False):
        title = section.kind.value.capitalize()
        match section.kind:
            case kinds.text:
                yield section.value
            case kinds.parameters | kinds.attributes | kinds.raises:
                yield f"**{title}**"
                yield "\n".join(
                    f"- {format_term(item)}: {join_lines(item.description)}"
                    for item in section.value
                )
            case kinds.returns | kinds.yields:
                yield f"**{title}** " + " ".join(
                    join_lines(item.description) for item in section.value
                )
            case _:
                raise ValueError(f"{definition.path}: unsupported docstring section {title!r}")


def format_term(item: griffe.DocstringElement) -> str:
    if isinstance(item, griffe.DocstringRaise):
        return f"`{item.annotation}`"
    if isinstance(item, griffe.DocstringAttribute) and item.annotation:
        return f"`{item.name}` (`{item.annotation}`)"
    return f"`{item.name}`"


def join_lines(text: str) -> str:
    return " ".join(text.split())


if __name__ == "__main__":
    REFERENCE_PATH.write_text(render_reference(), encoding="utf-8")
