import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from evaluation_helpers import ScriptedSite
from helpers import read_csv, save_dicom, save_image, write_csv

import pdrscan
from pdrscan.model.spec import Head

V1_FIXTURES = Path(__file__).parents[1] / "fixtures" / "v1"
WIDE_FIELD_SOP_CLASS = "1.2.840.10008.5.1.4.1.1.77.1.5.5"
HIGH, LOW = 0.9, 0.1


@pytest.fixture
def site(tmp_path, monkeypatch):
    return ScriptedSite(tmp_path / "site", monkeypatch)


@pytest.fixture
def evaluate_site(site, tmp_path):
    def evaluate(seen_paths=(), source=None, **options):
        return pdrscan.evaluate(
            site.root if source is None else source,
            tmp_path / "out",
            model=site.create_model(seen_paths),
            **options,
        )

    return evaluate


def add_cohort(site, **cells):
    """Add 4 images with PDR, 3 of them flagged, and 5 without, 4 of them cleared."""
    for p_pdr in (0.95, 0.85, 0.75, 0.25):
        site.add_image(p_pdr, pdr="yes", **cells)
    for p_pdr in (0.65, 0.35, 0.15, 0.05, 0.05):
        site.add_image(p_pdr, pdr="no", **cells)


@pytest.mark.parametrize("cells", [{}, {"split": ""}, {"split": "train", "source": "reviews"}])
def test_unsplit_rows_are_all_scored(site, evaluate_site, cells):
    add_cohort(site, **cells)
    overall = evaluate_site().groups["all"]
    assert overall.photographs == 9
    assert overall.pdr["sensitivity"].value == 0.75
    assert overall.verdicts["image"].specificity.value == 0.8


def test_seen_patients_are_excluded(site, evaluate_site):
    seen_path = site.add_image(HIGH, pdr="yes", patient="a")
    site.add_image(HIGH, pdr="yes", patient="a")
    site.add_image(LOW, pdr="yes", patient="b")
    evaluation = evaluate_site([seen_path])
    assert evaluation.groups["all"].pdr["sensitivity"].value == 0
    assert evaluation.selection.startswith("Scored 1 of 3 rows")


def test_stated_split_selects_test_and_unassigned_rows(site, evaluate_site, tmp_path):
    for patient, split in (("a", "train"), ("a", ""), ("b", "test"), ("c", "")):
        site.add_image(HIGH, pdr="yes", patient=patient, split=split)
    evaluate_site()
    assert [row["patient"] for row in read_csv(tmp_path / "out/predictions.csv")] == ["b", "c"]


def test_seen_rows_need_explicit_split(site, evaluate_site):
    seen_path = site.add_image(HIGH, pdr="yes")
    with pytest.raises(pdrscan.PdrscanError, match="--split all"):
        evaluate_site([seen_path])
    assert "tuned on 1 of these 1" in evaluate_site([seen_path], split="all").cautions[0]


def test_predictions_match_screen(tmp_path, demo_images):
    paths = [save_image(image, tmp_path / f"{name}.jpg") for name, image in demo_images.items()]
    paths.append(
        save_dicom(demo_images["diseased"], tmp_path / "wide.dcm", SOPClassUID=WIDE_FIELD_SOP_CLASS)
    )
    write_csv(tmp_path / "labels.csv", [{"image": path.name, "pdr": "yes"} for path in paths])
    pdrscan.evaluate(tmp_path, tmp_path / "out")
    actual = [
        (row["flag"], row["reason"], float(row["p_pdr"]) if row["p_pdr"] else None)
        for row in read_csv(tmp_path / "out/predictions.csv")
    ]
    assert actual == [
        (result.flag, result.reason, result.p_pdr) for result in pdrscan.screen(paths)
    ]


def test_wide_field_counts_only_under_quality(site, evaluate_site):
    site.add_image(LOW, pdr="yes")
    site.add_image(HIGH, pdr="yes", field="wide")
    save_dicom(site.create_pixels(HIGH), site.root / "wide.dcm", SOPClassUID=WIDE_FIELD_SOP_CLASS)
    site.add_row(image="wide.dcm", pdr="yes")
    overall = evaluate_site().groups["all"]
    assert overall.pdr["sensitivity"].n == 1
    assert overall.flags["pdr_not_cleared"].value == 0
    assert overall.quality["wide_field_held_back"].n == 2


def test_accepted_masks_are_excluded(site, evaluate_site):
    for origin in ("model outline accepted", "drawn"):
        path = site.add_image(HIGH, pdr="yes", masks_by=f"nv: {origin} by Ada")
        mask = np.zeros((420, 419 + len(site.rows)), np.uint8)
        mask[200:220, 200:220] = 255
        save_image(mask, site.root / "masks/nv" / f"{path.stem}.png")
    evaluation = evaluate_site()
    assert evaluation.groups["all"].lesions["nv"]["dice"].n == 1
    assert "accepted from the model" in evaluation.cautions[0]


def test_missing_label_and_patient_are_reported(site, evaluate_site):
    site.add_image(HIGH, pdr="yes")
    site.add_image(HIGH, patient="a")
    label_warning, patient_warning = evaluate_site().cautions
    assert label_warning.startswith("1 of these 2 photographs have no PDR label")
    assert patient_warning.startswith("1 of these 2 photographs have no patient")


def test_unreadable_image_has_no_verdict(site, cli):
    site.add_image(HIGH, pdr="yes")
    site.add_row(image="missing.jpg", pdr="yes")
    outcome = cli("evaluate", site.table_path, "--model", site.create_model(), "--out", "out")
    verdicts = json.loads(Path("out/evaluation.json").read_text())["groups"]["all"]["verdicts"]
    assert outcome.exit_code == 1
    assert "missing.jpg" in outcome.output
    assert verdicts["image"]["counts"]["pdr"] == {"flagged": 1, "cleared": 0, "indeterminate": 1}


def test_referable_metrics(site, evaluate_site):
    for true_grade, predicted_grade in ((0, 0), (1, 2), (2, 2), (3, 3), (3, 0)):
        site.add_image(LOW, grade=true_grade, predicted_grade=predicted_grade)
    site.add_image(HIGH, grade=3)
    site.add_image(LOW, grade=2, gradable="no")
    referable = evaluate_site().groups["all"].referable
    assert referable["auc"].n == 6
    assert referable["sensitivity"].value == 0.75
    assert referable["specificity"].value == 0.5
    assert referable["grade_3_referred"].value == pytest.approx(2 / 3)


def test_referable_needs_grade_head(site, tmp_path):
    site.add_image(LOW, grade=3)
    spec_path = site.create_model() / "model.json"
    spec = json.loads(spec_path.read_text())
    del spec["heads"][Head.GRADE]
    spec_path.write_text(json.dumps(spec))
    pdrscan.evaluate(site.root, tmp_path / "out", model=spec_path.parent)
    groups = json.loads((tmp_path / "out/evaluation.json").read_text())["groups"]
    assert "referable" not in groups["all"]


def test_group_by_grade_gives_urgent_fraction(site, evaluate_site):
    for grade, p_pdr in ((0, 0.999), (0, LOW), (0, LOW), (0, LOW), (2, 0.999)):
        site.add_image(p_pdr, grade=grade)
    groups = evaluate_site(group_by="grade").groups
    assert groups["grade=0"].flags["non_pdr_urgent"].value == 0.25


def test_group_by_any_column(site, evaluate_site):
    for camera in ("Canon", "canon", "Topcon", ""):
        site.add_image(HIGH, pdr="yes", **{"Camera model": camera})
    groups = evaluate_site(group_by=["Camera Model"]).groups
    assert {name: group.photographs for name, group in groups.items()} == {
        "all": 4,
        "camera_model=(blank)": 1,
        "camera_model=Canon": 2,
        "camera_model=Topcon": 1,
    }


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [({"group_by": "sex"}, "image, pdr.*got 'sex'"), ({"prevalence": 2}, "prevalence.*got 2")],
)
def test_invalid_option_is_named(site, evaluate_site, options, expected_message):
    site.add_image(HIGH, pdr="yes")
    with pytest.raises(pdrscan.PdrscanError, match=expected_message):
        evaluate_site(**options)


def test_dataframe_matches_table(site, evaluate_site, monkeypatch):
    for grade, p_pdr in ((4, HIGH), (4, LOW), (0, LOW), ("", LOW)):
        site.add_image(p_pdr, grade=grade)
    monkeypatch.chdir(site.root)
    expected = evaluate_site(source=site.table_path).groups
    assert evaluate_site(source=pd.read_csv(site.table_path)).groups == expected


def test_xlsx_matches_csv(site, evaluate_site):
    add_cohort(site)
    pd.DataFrame(site.rows).to_excel(site.root / "study.xlsx", index=False)
    assert evaluate_site(source=site.root / "study.xlsx").groups == evaluate_site().groups


def test_operating_points_use_prevalence(site, evaluate_site):
    add_cohort(site)
    points = evaluate_site(prevalence=0.1).operating_points
    (current,) = [point for point in points if point.threshold == 0.5]
    assert current.workload.value == pytest.approx(0.1 * 0.75 + 0.9 * 0.2)
    assert current.ppv.value == pytest.approx(0.075 / 0.255)
    assert current.npv.value == pytest.approx(0.72 / 0.745)
    assert points[0].sensitivity.value == 1


def test_eye_and_patient_verdicts(site, evaluate_site):
    site.add_image(HIGH, pdr="yes", patient="a", eye="OD")
    site.add_image(LOW, pdr="yes", patient="a", eye="OD")
    site.add_image(LOW, pdr="yes", patient="a", eye="OS")
    site.add_image(LOW, pdr="no", patient="b", eye="OD")
    site.add_image(LOW, pdr="no", patient="b", eye="OD", is_gradable=False)
    site.add_image(LOW, pdr="no", patient="b", eye="OS", is_gradable=False)
    verdicts = evaluate_site().groups["all"].verdicts
    assert verdicts["eye"].counts == {
        "pdr": {"flagged": 1, "cleared": 1, "indeterminate": 0},
        "no_pdr": {"flagged": 0, "cleared": 1, "indeterminate": 1},
    }
    assert verdicts["patient"].counts == {
        "pdr": {"flagged": 1, "cleared": 0, "indeterminate": 0},
        "no_pdr": {"flagged": 0, "cleared": 0, "indeterminate": 1},
    }


@pytest.mark.parametrize("fixture_name", ["study", "run"])
def test_foreign_output_is_refused(site, evaluate_site, tmp_path, fixture_name):
    site.add_image(HIGH, pdr="yes")
    shutil.copytree(V1_FIXTURES / fixture_name, tmp_path / "out")
    expected_report = (tmp_path / "out/report.html").read_bytes()
    with pytest.raises(pdrscan.PdrscanError, match="would be overwritten"):
        evaluate_site()
    assert (tmp_path / "out/report.html").read_bytes() == expected_report


def test_version_1_output_is_replaced(site, evaluate_site, tmp_path):
    site.add_image(HIGH, pdr="yes")
    shutil.copytree(V1_FIXTURES / "evaluation", tmp_path / "out")
    evaluate_site()
    assert len(read_csv(tmp_path / "out/predictions.csv")) == 1


def test_report_sections_are_ordered(site, evaluate_site, tmp_path, page):
    site.add_image(LOW, grade=4, patient="a", eye="left", original="<b>IMG 1</b>.jpg")
    site.add_image(HIGH, grade=4, patient="a", eye="right")
    site.add_image(HIGH, grade=0, patient="b", eye="left")
    evaluate_site()
    page.open((tmp_path / "out/report.html").as_uri())
    assert page.get_texts("h2") == [
        "Sensitivity and specificity",
        "Missed: 1 with PDR, cleared",
        "Falsely flagged: 1 without PDR",
        "Thresholds",
        "Per eye and per patient",
        "Grades",
        "Referable retinopathy",
        "The PDR score",
        "Flags",
    ]
    assert page.get_texts("figcaption b") == ["<b>IMG 1</b>.jpg", "images/scan2.jpg"]
    assert page.evaluate("return [...document.images].every(image => image.naturalWidth > 0)")


def test_report_omits_empty_sections(site, evaluate_site, tmp_path, page):
    site.add_image(LOW, gradable="yes")
    evaluate_site()
    page.open((tmp_path / "out/report.html").as_uri())
    assert page.get_texts("h2") == ["Quality"]
