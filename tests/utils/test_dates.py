import pytest

from pdrscan.utils.dates import DateOrder, parse_date, parse_dates


@pytest.mark.parametrize(
    "text",
    [
        *("2026-03-25", "2026/3/25", "20260325", "20260325143000", "2026-03-25T14:30:00Z"),
        *("25.03.2026", "3/25/2026 2:30 PM", "3/25/26", "25032026"),
        *("25 Mar 2026", "March 25th, 2026", "25-Mar-26", "25MAR2026"),
    ],
)
def test_parse_date_accepts_spelling(text):
    assert parse_date(text) == "2026-03-25"


@pytest.mark.parametrize("text", ["03/04/2026", "03.04.2026", "25/03/26", "03042026"])
def test_parse_dates_reports_ambiguity(text):
    error = parse_dates([text, "2026-03-25", "25 Mar 2026"])[text]
    assert f"'{text}' is ambiguous" in str(error)


@pytest.mark.parametrize("text", ["46106", "2026-02-30", "soon", "0066001", "1/2", "abcdefgh"])
def test_parse_dates_reports_invalid_date(text):
    assert "is not a date" in str(parse_dates([text])[text])


@pytest.mark.parametrize(
    ("other_text", "expected"), [("25/03/2026", "2026-04-03"), ("03/25/2026", "2026-03-04")]
)
def test_parse_dates_infers_order(other_text, expected):
    assert parse_dates(["03/04/2026", other_text])["03/04/2026"] == expected


def test_parse_dates_infers_nothing_from_mixed_orders():
    dates = parse_dates(["03/04/2026", "25/03/2026", "03/25/2026"])
    assert dates["03/04/2026"].is_ambiguous


def test_parse_dates_uses_given_order():
    assert parse_dates(["03/04/26"], DateOrder.DMY) == {"03/04/26": "2026-04-03"}
