import errno

import pytest
from helpers import read_csv, save_dicom, wait_until

from pdrscan.storage.dicom_spool import DicomSpool
from pdrscan.workflows.receive import SpoolScreener
from pdrscan.workflows.run_session import RunSession
from pdrscan.workflows.run_setup import RunOptions


def fail_once(function):
    errors = [OSError(errno.ENOSPC, "No space left on device")]

    def call_function(*arguments, **keywords):
        if errors:
            raise errors.pop()
        return function(*arguments, **keywords)

    return call_function


@pytest.mark.parametrize("method_name", ["add_file", "refresh_outputs"])
def test_screener_retries_after_enospc(method_name, demo_images, monkeypatch, tmp_path):
    content = save_dicom(demo_images["healthy"], tmp_path / "IM1").read_bytes()
    monkeypatch.setattr("pdrscan.workflows.receive.RETRY_DELAY_SECONDS", 0)
    with RunSession.create(tmp_path / "run", RunOptions(), 1) as session:
        monkeypatch.setattr(session, method_name, fail_once(getattr(session, method_name)))
        screener = SpoolScreener(session, DicomSpool(session.directory), None)
        with screener.run_in_background():
            screener.accept_object(content)
            (referral,) = wait_until(lambda: read_csv(tmp_path / "run/referrals.csv"))
    assert referral["patient"] == "P7"
