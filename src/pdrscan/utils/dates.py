"""Parsing dates as people and cameras write them, without guessing the order of day and month."""

import datetime
import re
import unicodedata
from collections.abc import Iterable
from enum import StrEnum

MIN_YEAR = 1900
MAX_YEAR = 2099
MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
# Finds a date within a file or directory name. `parse_dates` validates the match.
DATE_REGEX = (
    r"(?<!\d)(?:\d{4}[-_. ]\d\d?[-_. ]\d\d?|\d\d?[-_. ]\d\d?[-_. ](?:\d{4}|\d\d)|\d{8}(?:\d{6})?"
    r"|\d\d?[-_. ]?[A-Za-z]{3,9}[-_. ]?\d{4})(?!\d)"
)

_TIME_SUFFIX = re.compile(r"(?:[t ]|, )\d\d?:\d\d.*|(?<=^\d{8})[t_ ]?\d{6}")
_ORDINAL_SUFFIX = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b")
_FIELD = re.compile(r"[0-9]+|[a-z]+")


class DateOrder(StrEnum):
    """The order of a date's fields."""

    YMD = "ymd"
    DMY = "dmy"
    MDY = "mdy"


class DateError(ValueError):
    """`text` is not a date, or can be read as more than one (`is_ambiguous`)."""

    def __init__(self, text: str, candidates: Iterable[str] = ()):
        readings = " or ".join(sorted(candidates))
        super().__init__(
            f"the date '{text}' is ambiguous: it could be {readings}"
            if readings
            else f"'{text}' is not a date"
        )
        self.text = text
        self.is_ambiguous = bool(readings)


def parse_dates(texts: Iterable[str], order: DateOrder | None = None) -> dict[str, str | DateError]:
    """Parse dates that come from one source, such as a table column.

    `03/04/2026` is read only if `order` is given, or if the other dates prove one order, as
    `25/04/2026` does. A time of day is ignored.

    Args:
        texts: The dates as written.
        order: The order of the fields, where the source states it.

    Returns:
        For each text, its ISO 8601 date ("" for blank text) or the error that describes it.
    """
    candidates_by_text = {text: _list_candidates(text) for text in set(texts)}
    possible_orders = {order} if order else _infer_orders(candidates_by_text)
    dates: dict[str, str | DateError] = {}
    for text, candidates in candidates_by_text.items():
        preferred = {date for key, date in candidates.items() if key in possible_orders}
        readings = preferred or set(candidates.values())
        if not text:
            dates[text] = ""
        else:
            dates[text] = readings.pop() if len(readings) == 1 else DateError(text, readings)
    return dates


def parse_date(text: str) -> str:
    """Return the ISO 8601 date that `text` unambiguously spells, or else ""."""
    date = parse_dates([text])[text]
    return date if isinstance(date, str) else ""


def _infer_orders(candidates_by_text: dict[str, dict[DateOrder, str]]) -> set[DateOrder]:
    """Return the orders that fit every numeric date that does not start with a full year."""
    orders = set(DateOrder)
    for text, candidates in candidates_by_text.items():
        is_year_first = candidates.keys() == {DateOrder.YMD} and text[:4].isdigit()
        has_month_name = any(field.isalpha() for field in _split_fields(text))
        if candidates and not is_year_first and not has_month_name:
            orders &= candidates.keys()
    return orders


def _split_fields(text: str) -> list[str]:
    text = _TIME_SUFFIX.sub("", unicodedata.normalize("NFKC", text).strip().lower())
    return _FIELD.findall(_ORDINAL_SUFFIX.sub("", text))


def _list_candidates(text: str) -> dict[DateOrder, str]:
    """Return the valid date that `text` spells in each order."""
    fields = _split_fields(text)
    candidates = {}
    for order in DateOrder:
        if len(fields) == 1 and len(digits := fields[0]) == 8:
            layout = {"ymd": "(.{4})(..)(..)"}.get(order, "(..)(..)(.{4})")
            values = list(re.findall(layout, digits)[0])
        else:
            values = fields
        if len(values) == 3 and (date := _build_date(dict(zip(order, values, strict=True)))):
            candidates[order] = date
    if len(candidates) > 1 and fields[1:] and fields[1].isalpha():
        del candidates[DateOrder.YMD]  # `05-Mar-26` is a spreadsheet's day-first format.
    return candidates


def _build_date(fields: dict[str, str]) -> str:
    year, month, day = fields["y"], fields["m"], fields["d"]
    if len(month) >= 3 and month.isalpha():
        matches = (index for index, name in enumerate(MONTH_NAMES, 1) if name.startswith(month))
        month = str(next(matches, 0))
    if len(year) not in (2, 4) or max(len(month), len(day)) > 2:
        return ""
    try:
        date = datetime.date(int(year if len(year) == 4 else f"20{year}"), int(month), int(day))
    except ValueError:
        return ""
    return date.isoformat() if MIN_YEAR <= date.year <= MAX_YEAR else ""
