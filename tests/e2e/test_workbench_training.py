"""From a grader's corrections to a fine-tuned model."""

from pathlib import Path

import httpx
from helpers import read_csv, run_server
from workbench_helpers import IMAGE_NAMES, create_run, make_square

import pdrscan

TINY_MODEL = Path(__file__).parents[1] / "fixtures/v1/model"
READER = {"grader": "Ada", "mode": "assisted"}
DISEASED_ANNOTATION = {
    "category": "active_nv",
    "masks": {"nv": [{"tool": "polygon", "rings": [make_square((300, 300))]}]},
}


def test_readings_fine_tune_model(cli, tmp_path):
    create_run(tmp_path)
    with (
        run_server("review", tmp_path / "run") as server,
        httpx.Client(base_url=f"{server.address}api/", timeout=120) as client,
    ):
        for row in client.get("worklist", params=READER).json()["rows"]:
            annotation = DISEASED_ANNOTATION if row["eye"] == "left" else {"category": "no_nv"}
            submission = READER | annotation | {"key": row["key"], "sha256": row["sha256"]}
            client.post("readings", json=submission).raise_for_status()

    assert cli("data", "import", "reviews", "run", "--out", "set").exit_code == 0
    assert len(read_csv("set/labels.csv")) == len(IMAGE_NAMES)
    assert cli("train", "set", "--from", TINY_MODEL, "--epochs", 1, "--out", "tuned").exit_code == 0
    (result,) = pdrscan.screen(tmp_path / "images/1_left.png", "tuned")
    assert result.width == 640
