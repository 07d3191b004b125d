"""The workbench's routes, without a browser."""

import json
import sqlite3
from contextlib import closing

import httpx
import pytest
from helpers import make_fundus_image, read_csv, save_image, wait_until
from workbench_helpers import IMAGE_NAMES, make_square

from pdrscan.core.result import Flag, Result
from pdrscan.server.review_service import suggest_category
from pdrscan.workflows.run_session import RunSession

READER = {"grader": "Ada", "mode": "assisted"}


@pytest.fixture
def client(server):
    with httpx.Client(base_url=f"{server.url}api/", timeout=120) as client:
        yield client


def get_worklist(client, since=""):
    return client.get("worklist", params=READER | {"since": since}).json()


def post_reading(client, name, category, **fields):
    (row,) = [row for row in get_worklist(client)["rows"] if row["image"].endswith(f"/{name}")]
    submission = READER | {"key": row["key"], "sha256": row["sha256"], "category": category}
    # Unlike httpx, json.dumps serializes NaN.
    content = json.dumps(submission | fields)
    return client.post("readings", content=content, headers={"Content-Type": "application/json"})


@pytest.mark.parametrize(
    ("flag", "category", "has_nv_outline", "expected"),
    [
        (Flag.URGENT, "active_nv", True, "active_nv"),
        (Flag.URGENT, "past_nv", False, ""),
        (Flag.URGENT, "ambiguous", True, ""),
        (Flag.REVIEW, "no_nv", False, ""),
        (Flag.REVIEW, "past_nv", True, ""),
        (Flag.REVIEW, "past_nv", False, "past_nv"),
        (Flag.NO_PDR_FOUND, "no_nv", False, "no_nv"),
        (Flag.UNGRADABLE, "no_nv", False, "ungradable"),
    ],
)
def test_suggestion_agrees_with_flag(flag, category, has_nv_outline, expected):
    outlines = {"nv": [make_square((50, 50))]} if has_nv_outline else {}
    result = Result(image="a.png", flag=flag, category=category, reason="", outlines=outlines)
    assert suggest_category(result) == expected


@pytest.mark.parametrize(
    "fields",
    [{"masks": {"nv": [{"tool": "polygon", "rings": [[[float("nan"), 1]]]}]}}, {"grade": 4}],
    ids=["nan", "grade"],
)
def test_invalid_reading_is_rejected(client, server, fields):
    response = post_reading(client, "1_left.png", "no_nv", **fields)
    assert response.status_code == 422
    assert server.get_categories() == {}


def test_repeated_submission_is_stored_once(client, server):
    first_response = post_reading(client, "1_left.png", "past_nv")
    second_response = post_reading(client, "1_left.png", "past_nv")
    assert second_response.json() == first_response.json()
    assert server.get_categories() == {"1_left.png": ["past_nv"]}


def test_stale_submission_does_not_undo_withdrawal(client):
    reading_id = post_reading(client, "1_left.png", "no_nv").json()["id"]
    post_reading(client, "1_left.png", "", replaces=reading_id).raise_for_status()
    assert post_reading(client, "1_left.png", "no_nv", replaces=reading_id).status_code == 409


def test_readings_are_append_only(client, server):
    post_reading(client, "1_left.png", "no_nv").raise_for_status()
    with (
        closing(sqlite3.connect(server.run_directory / "reviews.sqlite")) as database,
        pytest.raises(sqlite3.Error, match="append-only"),
    ):
        database.execute("DELETE FROM readings")


def test_worklist_sends_only_changes(client, server):
    revision = get_worklist(client)["revision"]
    post_reading(client, "2_right.png", "no_nv")
    image_path = save_image(make_fundus_image(50, 400), server.run_directory.parent / "50_left.png")
    with RunSession.open(server.run_directory) as session:
        session.add_file(image_path)
    changes = get_worklist(client, since=revision)
    changed_names = {row["image"].rpartition("/")[2] for row in changes["rows"]}
    assert changed_names == {"2_right.png", "50_left.png"}
    assert get_worklist(client, since=changes["revision"])["rows"] == []
    assert len(get_worklist(client, since="other:0")["rows"]) == len(IMAGE_NAMES) + 1


def test_changed_file_is_not_served(client, server):
    sha256 = server.compute_hash("3_left.png")
    save_image(make_fundus_image(50, 400), server.image_directory / "3_left.png")
    response = client.get(f"pixels/{sha256}")
    assert response.status_code == 410
    assert "3_left.png has changed" in response.json()["detail"]


def test_screened_image_cannot_be_removed(client):
    key = get_worklist(client)["rows"][0]["key"]
    assert client.delete(f"uploads/{key}").status_code == 404
    assert len(get_worklist(client)["rows"]) == len(IMAGE_NAMES)


def test_withdrawal_restores_model_outcome(client, server):
    reading_id = post_reading(client, "3_left.png", "no_nv", grade=3).json()["id"]
    wait_until(lambda: server.get_outcomes()["3"] == "refer")
    post_reading(client, "3_left.png", "", replaces=reading_id)
    wait_until(lambda: server.get_outcomes()["3"] == "routine")


def test_urgent_upload_reaches_outputs(client, server, demo_images, tmp_path):
    content = save_image(demo_images["diseased"], tmp_path / "eye.png").read_bytes()
    client.post("uploads", files={"file": ("9071_left.png", content)}).raise_for_status()
    server.stop()
    patient_rows = read_csv(server.run_directory / "patients.csv")
    assert [row["flag"] for row in patient_rows if row["patient"] == "9071"] == ["urgent"]
    assert "9071_left.png" in (server.run_directory / "report.html").read_text()


def test_failed_refresh_is_reported_and_retried(client, server, monkeypatch):
    def raise_permission_error(source, destination):
        raise PermissionError(13, "Permission denied", str(destination))

    wait_until(lambda: server.get_outcomes()["3"] == "routine")
    with monkeypatch.context() as patch:
        # As on Windows, while a spreadsheet program has the file open.
        patch.setattr("os.replace", raise_permission_error)
        post_reading(client, "3_left.png", "active_nv").raise_for_status()
        wait_until(lambda: "out of date" in get_worklist(client)["output_error"])
    wait_until(lambda: not get_worklist(client)["output_error"])
    assert server.get_outcomes()["3"] == "urgent"
