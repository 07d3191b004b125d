import shutil

import numpy as np
import pytest
from evaluation_helpers import ScriptedSite

import pdrscan
from pdrscan.model.spec import read_spec


@pytest.fixture
def site(tmp_path, monkeypatch):
    return ScriptedSite(tmp_path / "site", monkeypatch)


def add_cohort(site, labels=("yes", "no"), split="val"):
    """Add 10 patients of each label, separated by a threshold far below the model's."""
    return [
        site.add_image(p_pdr, pdr=label, split=split)
        for label, score_range in zip(labels, ((0.1, 0.4), (0.001, 0.02)), strict=True)
        for p_pdr in np.linspace(*score_range, 10)
    ]


def test_calibrate_prints_before_and_after(site, cli):
    add_cohort(site)
    outcome = cli("calibrate", site.root, "--model", site.create_model(), "--out", "fitted")
    before, after = outcome.output.split("After")
    assert outcome.exit_code == 0
    assert "sensitivity  0.000" in before
    assert "specificity  1.000" in before
    assert "sensitivity  1.000" in after
    assert "specificity  1.000" in after


def test_calibrated_model_reaches_sensitivity(site, tmp_path):
    add_cohort(site)
    pdrscan.calibrate(site.root, tmp_path / "fitted", model=site.create_model(), sensitivity=1)
    evaluation = pdrscan.evaluate(
        site.root, tmp_path / "out", model=tmp_path / "fitted", split="all"
    )
    assert evaluation.groups["all"].pdr["sensitivity"].value == 1
    assert "tuned on 20 of these 20" in evaluation.cautions[0]


@pytest.mark.parametrize("repetition", ["row", "file", "patient"])
def test_repetitions_count_once(site, tmp_path, repetition):
    path = site.add_image(0.9, pdr="yes", patient="a")
    for index in range(11):
        site.add_image(0.1, pdr="no")
        if repetition == "row":
            site.add_row(image=str(path), pdr="yes", patient=f"p{index}")
        elif repetition == "file":
            site.add_row(image=str(shutil.copy(path, site.root / f"copy{index}.jpg")), pdr="yes")
        else:
            site.add_image(0.9, pdr="yes", patient="a")
    with pytest.raises(pdrscan.PdrscanError, match="got 1 and 11"):
        pdrscan.calibrate(site.root, tmp_path / "fitted", model=site.create_model(), split="all")


def test_seen_patients_do_not_count(site, tmp_path):
    model = site.create_model(add_cohort(site, split="train"))
    with pytest.raises(pdrscan.PdrscanError, match="got 0 and 0"):
        pdrscan.calibrate(site.root, tmp_path / "fitted", model=model, split="train")


def test_swapped_labels_are_refused(site, tmp_path):
    add_cohort(site, labels=("no", "yes"))
    with pytest.raises(pdrscan.PdrscanError, match="backwards"):
        pdrscan.calibrate(site.root, tmp_path / "fitted", model=site.create_model())
    assert not (tmp_path / "fitted").exists()


def test_random_labels_are_refused(site, tmp_path):
    for index, p_pdr in enumerate(np.linspace(0.1, 0.9, 20)):
        site.add_image(p_pdr, pdr=("no", "yes")[index % 2], split="val")
    with pytest.raises(pdrscan.PdrscanError, match="near chance"):
        pdrscan.calibrate(site.root, tmp_path / "fitted", model=site.create_model())


def test_threshold_changes_nothing_else(cli, model, tmp_path):
    outcome = cli("calibrate", "--threshold", 0.123, "--out", "chosen")
    spec = read_spec(tmp_path / "chosen")
    assert outcome.exit_code == 0
    assert spec.thresholds == model.spec.thresholds.model_copy(update={"pdr": 0.123})
    assert spec.calibration == model.spec.calibration


def test_threshold_reproduces_operating_point(site, tmp_path):
    add_cohort(site, split="")
    model = site.create_model()
    point = pdrscan.evaluate(site.root, tmp_path / "out", model=model).operating_points[2]
    spec = pdrscan.calibrate(site.root, tmp_path / "chosen", model=model, threshold=point.threshold)
    evaluation = pdrscan.evaluate(site.root, tmp_path / "out", model=tmp_path / "chosen")
    assert spec.training["calibrated_on"]["after"]["sensitivity"] == vars(point.sensitivity)
    assert evaluation.groups["all"].pdr["sensitivity"] == point.sensitivity
    assert "chosen by hand" in evaluation.cautions[0]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({}, "a data set or a threshold"),
        ({"threshold": 20}, "threshold must be"),
        ({"threshold": 0.2, "sensitivity": 0.9}, "not both"),
    ],
)
def test_invalid_options_are_named(tmp_path, options, expected_message):
    with pytest.raises(pdrscan.PdrscanError, match=expected_message):
        pdrscan.calibrate(None, tmp_path / "chosen", **options)


def test_foreign_output_is_refused(tmp_path):
    (tmp_path / "seen.txt").write_text("notes")
    with pytest.raises(pdrscan.PdrscanError, match="would be overwritten"):
        pdrscan.calibrate(None, tmp_path, threshold=0.2)
    assert (tmp_path / "seen.txt").read_text() == "notes"
