"""Access to the files that earlier releases stored, in `tests/fixtures`."""

import csv
import json
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
from helpers import PDRSCAN_COMMAND

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
TIMEOUT_SECONDS = 120


def copy_fixtures(version, root):
    """Copy the fixtures of `version` to `root`, and make the paths in the run point there."""
    shutil.copytree(FIXTURE_DIRECTORY / version, root)
    stored_root = f"/tmp/pdrscan-{version}"
    metadata_path = root / "run/run.json"
    metadata_path.write_text(metadata_path.read_text().replace(stored_root, root.as_posix()))
    # Triggers make the readings table append-only, so each database is rebuilt from a dump.
    for database_path in (root / "run/run.sqlite", root / "run/reviews.sqlite"):
        with closing(sqlite3.connect(database_path)) as database:
            dump = "\n".join(database.iterdump())
            (user_version,) = database.execute("PRAGMA user_version").fetchone()
        database_path.unlink()
        with closing(sqlite3.connect(database_path)) as database:
            database.executescript(dump.replace(stored_root, root.as_posix()))
            database.execute(f"PRAGMA user_version = {user_version}")
    return root


def run_cli(root, *arguments):
    subprocess.run([*PDRSCAN_COMMAND, *arguments], cwd=root, check=True, timeout=TIMEOUT_SECONDS)


def read_json(path):
    return json.loads(path.read_bytes())


def read_rows(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def query_json_column(version, database_name, query):
    uri = f"{(FIXTURE_DIRECTORY / version / 'run' / database_name).as_uri()}?immutable=1"
    with closing(sqlite3.connect(uri, uri=True)) as database:
        return [json.loads(text) for (text,) in database.execute(query)]


def select_keys(actual, expected):
    """Return `actual` without the keys that `expected` lacks: later releases may add keys."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: select_keys(actual[key], expected[key]) for key in expected if key in actual}
    return actual


def get_worklist(client):
    response = client.get("worklist", params={"grader": "Ada", "mode": "assisted"})
    return {Path(row["image"]).name: row for row in response.raise_for_status().json()["rows"]}


def get_case(client, image_name, grader="Ada", mode="assisted"):
    key = get_worklist(client)[image_name]["key"]
    response = client.get(f"images/{key}", params={"grader": grader, "mode": mode})
    return response.raise_for_status().json()


@contextmanager
def open_workbench(run_directory):
    command = [*PDRSCAN_COMMAND, "review", run_directory, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+/", process.stdout.readline()).group()
            with httpx.Client(
                base_url=f"{url}api/", timeout=TIMEOUT_SECONDS, trust_env=False
            ) as client:
                yield client
        finally:
            process.kill()
