import pytest
from helpers import read_csv
from run_helpers import IMAGE_SIZE, save_reading, save_unique_image

import pdrscan


def test_read_referrals_applies_readings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["1_left.jpg", "2_left.jpg", "2_right.jpg"]):
        save_unique_image(f"images/{name}", seed)
    run_directory = pdrscan.screen_to_folder("images", tmp_path / "run").folder
    save_reading(run_directory, "2_right.jpg", "active_nv")
    monkeypatch.chdir(run_directory)

    referral, _ = pdrscan.read_referrals(run_directory)

    [image] = referral.exam.get_images("right")
    assert referral.exam.patient == "2"
    assert referral.outcome is pdrscan.Outcome.URGENT
    assert referral.decided_by == "Ada"
    assert list(referral.as_row()) == list(read_csv("referrals.csv")[0])
    assert image.result.render_overlay().size == (IMAGE_SIZE, IMAGE_SIZE)


def test_read_referrals_rejects_other_directory(tmp_path):
    with pytest.raises(pdrscan.PdrscanError, match=tmp_path.name):
        pdrscan.read_referrals(tmp_path)
