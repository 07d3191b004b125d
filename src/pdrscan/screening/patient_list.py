"""The patients that a manifest lists, with the further columns that it gives for them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

VALUE_SEPARATOR = "; "


@dataclass(frozen=True, slots=True)
class PatientListEntry:
    """One row about a patient: its ISO 8601 date or "", and its other cells by header."""

    date: str
    details: Mapping[str, str]


class ListedPatient:
    """All rows about one patient.

    Attributes:
        dates: The distinct visit dates, in ascending order.
    """

    def __init__(self, entries: Iterable[PatientListEntry]):
        self._entries = list(entries)
        self._entries_by_date = defaultdict(list)
        for entry in self._entries:
            if entry.date:
                self._entries_by_date[entry.date].append(entry)
        self.dates = sorted(self._entries_by_date)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ListedPatient) and self._entries == other._entries

    def get_details(self, date: str) -> dict[str, str]:
        """Return the cells of the rows with `date`, or else of all rows, joined per column."""
        values_by_column: dict[str, dict[str, None]] = defaultdict(dict)
        for entry in self._entries_by_date.get(date, self._entries):
            for column, value in entry.details.items():
                if value:
                    values_by_column[column][value] = None
        return {column: VALUE_SEPARATOR.join(values) for column, values in values_by_column.items()}


@dataclass(frozen=True)
class PatientList:
    """The headers of the further columns, and the listed patients by id."""

    columns: tuple[str, ...] = ()
    patients: Mapping[str, ListedPatient] = field(default_factory=dict)
