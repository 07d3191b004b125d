"""Dividing the rows of an evaluation into groups, by the values of a column."""

from collections import defaultdict
from collections.abc import Sequence

from pdrscan.core.errors import DatasetError
from pdrscan.datasets.labels import Sample
from pdrscan.utils.tables import normalize_name

ALL_SAMPLES_GROUP = "all"
MAKERS_GROUPS = ("label_by=makers", "label_by=both")  # in both, people gave the `pdr` label
BLANK_VALUE = "(blank)"
MAX_GROUP_COUNT = 100  # per requested column

type Groups = dict[str, list[int]]  # group name -> indices of its samples


def group_samples(samples: Sequence[Sample], columns: Sequence[str] = ()) -> Groups:
    """Return the group `all`, then `COLUMN=VALUE` for `columns`, `source` and `label_by`.

    Raises:
        DatasetError: One of `columns` is not in the table, or has over `MAX_GROUP_COUNT` values.
    """
    groups = {ALL_SAMPLES_GROUP: list(range(len(samples)))}
    known_columns = {column for sample in samples for column in sample.cells} - {""}
    for requested_column in columns:
        column = normalize_name(requested_column)
        if column not in known_columns:
            raise DatasetError(
                f"group_by must name a column of the table ({', '.join(sorted(known_columns))}); "
                f"got '{requested_column}'"
            )
        column_groups = _group_by_column(samples, column)
        if len(column_groups) > MAX_GROUP_COUNT:
            raise DatasetError(
                f"group_by column '{requested_column}' must have at most {MAX_GROUP_COUNT} "
                f"distinct values; got {len(column_groups)}"
            )
        groups |= column_groups
    for column in ("source", "label_by"):
        column_groups = _group_by_column(samples, column)
        column_groups.pop(f"{column}={BLANK_VALUE}", None)
        groups |= column_groups
    if all(name in groups for name in MAKERS_GROUPS):
        groups["label_by=makers+both"] = sorted(
            index for name in MAKERS_GROUPS for index in groups[name]
        )
    return groups


def _group_by_column(samples: Sequence[Sample], column: str) -> Groups:
    """Values that differ only in letter case are one group, under the first spelling."""
    indices = defaultdict(list)
    spellings: dict[str, str] = {}
    for index, sample in enumerate(samples):
        parsed_cells = sample.get_label_cells() | {"label_by": sample.label_by, "eye": sample.eye}
        value = parsed_cells.get(column, sample.cells.get(column)) or BLANK_VALUE
        indices[spellings.setdefault(value.casefold(), value)].append(index)
    return {f"{column}={value}": indices[value] for value in sorted(indices)}
