import pytest
from helpers import read_csv

import pdrscan
from pdrscan.workflows.demo import run_demo


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    return run_demo(tmp_path_factory.mktemp("demo")).folder


def test_demo_writes_referral_list(run_directory):
    columns = ("patient", "date", "outcome", "change", "Name")
    rows = read_csv(run_directory / "referrals.csv")
    assert sorted(tuple(row[column] for column in columns) for row in rows) == [
        ("0071", "2026-01-12", "routine", "", "Ana Example"),
        ("0071", "2027-01-04", "urgent", "new_pdr", "Ana Example"),
        ("0072", "2027-01-04", "routine", "", "Ben Sample"),
        ("0073", "2027-01-05", "retake", "", "Chen Demo"),
        ("0074", "", "retake", "", "Dara Specimen"),
    ]


def test_demo_report_shows_urgent_exam(page, run_directory):
    page.open((run_directory / "report.html").as_uri())
    page.click("#cards h2 a")
    page.wait_for_text("#sheet h2", "Patient 0071")
    assert len(page.find_elements("button", "Flicker")) == 2
    assert len(page.find_elements("#sheet img.outlines")) == 1
    page.wait_until(
        lambda: page.evaluate("return [...document.images].every((image) => image.naturalWidth)")
    )
    assert page.find_elements(".placeholder") == []


def test_demo_can_be_repeated(cli, run_directory):
    expected_rows = read_csv(run_directory / "referrals.csv")
    assert cli("demo", "--out", run_directory).exit_code == 0
    assert read_csv(run_directory / "referrals.csv") == expected_rows


def test_demo_keeps_user_file(tmp_path):
    (tmp_path / "patient-list.xlsx").write_text("mine")
    with pytest.raises(pdrscan.PdrscanError, match="patient-list.xlsx"):
        run_demo(tmp_path)
    assert (tmp_path / "patient-list.xlsx").read_text() == "mine"
