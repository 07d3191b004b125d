import datetime

import pytest

from pdrscan.core.errors import PdrscanError
from pdrscan.referrals.deidentification import Deidentifier


def test_key_file_gives_stable_pseudonyms(tmp_path):
    first, second, other = (
        Deidentifier.from_key_file(tmp_path / name).get_patient_pseudonym("0071") for name in "aab"
    )
    assert first == second
    assert first != other
    assert (tmp_path / "a").stat().st_mode & 0o077 == 0


def test_short_key_is_rejected(tmp_path):
    (tmp_path / "key").write_text("secret\n")
    with pytest.raises(PdrscanError, match="at least 32 characters; got 6"):
        Deidentifier.from_key_file(tmp_path / "key")


def test_shift_date_keeps_interval_per_patient():
    deidentifier = Deidentifier(b"k" * 32)
    first, second = (
        datetime.date.fromisoformat(deidentifier.shift_date(date, "0071"))
        for date in ("2026-01-05", "2026-06-01")
    )
    assert first < datetime.date(2026, 1, 5)
    assert (second - first).days == 147
    assert deidentifier.shift_date("2026-01-05", "0072") != first.isoformat()
