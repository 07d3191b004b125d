"""`--pattern`: reading patient, date and eye from the path below the input directory."""

import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pdrscan.core.errors import PdrscanError
from pdrscan.core.labels import Laterality
from pdrscan.screening.filenames import EYE_SPELLINGS, is_placeholder_id, parse_eye, parse_filename
from pdrscan.utils.dates import DATE_REGEX, DateError, DateOrder, parse_dates

MAX_SUGGESTION_SAMPLE_SIZE = 200

_TOKEN = re.compile(r"(\{[^{}]*\}|\*\*/|\*+)")
_EYE_REGEX = f"(?:{'|'.join(sorted(EYE_SPELLINGS, key=len, reverse=True))})(?:[ _-]?eye)?"
_EYE_WORD = re.compile(rf"(?<![^\W_]){_EYE_REGEX}(?![^\W\d_])", re.IGNORECASE)
_FIELD_REGEXES = {"patient": "[^/]+?", "date": DATE_REGEX, "eye": _EYE_REGEX}


@dataclass(frozen=True, kw_only=True, slots=True)
class PatternMatch:
    """The fields that a pattern read from one path. `date_error` says why `date` is blank."""

    patient: str
    eye: Laterality | None
    date: str
    date_error: DateError | None


class PathPattern:
    """A template such as `{patient}/{date}/cap_{eye}_*`.

    Args:
        template: Literal text, the fields `{patient}`, `{date}` and `{eye}`, `*` for any text
            within a name, and `**/` for any directories. `{date:DMY}` states a date's order.

    Raises:
        PdrscanError: `template` has an unknown field or none.
    """

    def __init__(self, template: str):
        self.template = template
        self._date_order: DateOrder | None = None
        self._regex = re.compile(self._translate(template), re.IGNORECASE)

    def match_paths(self, relative_paths: Sequence[str]) -> list[PatternMatch | None]:
        """Return what the pattern reads from each path, or None where it does not fit."""
        fields_by_path = [self._read_fields(path) for path in relative_paths]
        date_texts = (fields.get("date", "") for fields in fields_by_path if fields)
        dates = parse_dates(date_texts, self._date_order)
        return [fields and _create_match(fields, dates) or None for fields in fields_by_path]

    def _read_fields(self, relative_path: str) -> dict[str, str] | None:
        path = _normalize_path(relative_path)
        # A DICOM file may have dots in its name and no suffix.
        match = self._regex.fullmatch(posixpath.splitext(path)[0]) or self._regex.fullmatch(path)
        return match.groupdict() if match else None

    def _translate(self, template: str) -> str:
        """Return the regular expression for `template`."""
        tokens = _TOKEN.split(_normalize_path(template).removeprefix("./"))
        field_names: set[str] = set()
        parts = []
        for index, token in enumerate(tokens):
            if index % 2 == 0 and not {"{", "}"} & set(token):
                parts.append(re.escape(token))
            elif token.startswith("*"):
                parts.append("(?:[^/]+/)*" if token == "**/" else "[^/]*")
            elif (name := self._parse_field(token)) in field_names:
                parts.append(f"(?P={name})")
            else:
                field_names.add(name)
                regex = f"(?P<{name}>{_FIELD_REGEXES[name]})"
                if name == "eye":  # Beside a wildcard, the `l` of `file` is not an eye.
                    before = "" if tokens[index - 1] else r"(?<![^\W\d_])"
                    after = "" if tokens[index + 1] else r"(?![^\W\d_])"
                    regex = before + regex + after
                parts.append(regex)
        if not field_names:
            raise PdrscanError(f"pattern '{template}' must have {{patient}}, {{date}} or {{eye}}")
        return "".join(parts)

    def _parse_field(self, token: str) -> str:
        name, _, order = token[1:-1].lower().partition(":")
        is_order_valid = not order or (name == "date" and order in DateOrder)
        if not _TOKEN.fullmatch(token) or name not in _FIELD_REGEXES or not is_order_valid:
            raise PdrscanError(
                f"pattern '{self.template}': '{token}' is not one of {{patient}}, {{eye}}, "
                "{date}, {date:DMY}, {date:MDY} and {date:YMD}"
            )
        if order:
            self._date_order = DateOrder(order)
        return name


def suggest_pattern(relative_paths: Sequence[str]) -> str | None:
    """Return a sentence that proposes the pattern which fits most of `relative_paths`, or None."""
    step = max(1, len(relative_paths) // MAX_SUGGESTION_SAMPLE_SIZE)
    sample = [_normalize_path(path) for path in relative_paths[::step]]
    parts_by_path = [posixpath.splitext(path)[0].split("/") for path in sample]
    name_counts = Counter(
        depth for depth, _ in {item for parts in parts_by_path for item in enumerate(parts)}
    )
    templates = Counter(
        filter(None, (_infer_template(parts, name_counts) for parts in parts_by_path))
    )
    for template, _ in templates.most_common(3):
        matches = PathPattern(template).match_paths(sample)
        for path, match in zip(sample, matches, strict=True):
            if match and match.patient:
                return f"--pattern '{template}' would read {path} as patient {match.patient}."
    return None


def _infer_template(parts: Sequence[str], name_counts: Counter[int]) -> str | None:
    """Return a template for one path. `name_counts` has the distinct names at each depth."""
    templates = [_generalize_name(part) for part in parts]
    if parse_filename(f"{parts[-1]}.").patient and not parts[-1].isalpha():
        eye_start = max(templates[-1].find("{eye}"), 0)
        templates[-1] = "{patient}" + templates[-1][max(eye_start - 1, 0) :]
        return "/".join(templates) if eye_start else None
    patient_depths = [
        depth
        for depth, part in enumerate(parts[:-1])
        if templates[depth] == "*" and not is_placeholder_id(part)
    ]
    if patient_depths:
        # An id has digits, and there are more patients than sites.
        depth = max(
            patient_depths,
            key=lambda depth: (bool(re.search(r"\d", parts[depth])), name_counts[depth], -depth),
        )
        templates[depth] = "{patient}"
    elif "{eye}" in templates[-1]:
        templates[-1] = _generalize_name(parts[-1], find_patient=True)
    template = "/".join(templates)
    return template if "{patient}" in template else None


def _generalize_name(name: str, find_patient: bool = False) -> str:
    """Return `name` with its date and eye as fields, and other words as `*`."""
    spans = {}
    date_match = re.search(DATE_REGEX, name)
    if date_match and _is_date(date_match[0]):
        spans[date_match.span()] = "{date}"
    if eye_match := _EYE_WORD.search(name):
        spans[eye_match.span()] = "{eye}"
    if find_patient:
        numbers = [
            word.span()
            for word in re.finditer(r"[^\W_]*\d{3}[^\W_]*", name)
            if not any(start < word.end() and word.start() < end for start, end in spans)
        ]
        if numbers:
            spans[max(numbers, key=lambda span: span[1] - span[0])] = "{patient}"
    template, position = "", 0
    for (start, end), field in sorted(spans.items()):
        template += _generalize_gap(name[position:start]) + field
        position = end
    template += _generalize_gap(name[position:])
    return template


def _generalize_gap(text: str) -> str:
    """Replace all but the outer separators of `text` with `*`."""
    return re.sub(r"(?s)^([_ .-]*)[^_ .-].*?([_ .-]*)$", r"\1*\2", text)


def _is_date(text: str) -> bool:
    date = parse_dates([text])[text]
    return isinstance(date, str) or date.is_ambiguous


def _normalize_path(path: str) -> str:
    return unicodedata.normalize("NFKC", path).replace("\\", "/")


def _create_match(fields: dict[str, str], dates: dict[str, str | DateError]) -> PatternMatch:
    patient, date = fields.get("patient", "").strip(), dates[fields.get("date", "")]
    return PatternMatch(
        patient="" if is_placeholder_id(patient) else patient,
        eye=parse_eye(fields.get("eye", "")),
        date=date if isinstance(date, str) else "",
        date_error=None if isinstance(date, str) else date,
    )
