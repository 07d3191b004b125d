import runpy
from pathlib import Path

import pdrscan

GENERATOR = runpy.run_path(Path(__file__).parents[1] / "scripts" / "generate_api_reference.py")


def test_api_reference_is_current():
    committed_reference = GENERATOR["REFERENCE_PATH"].read_text(encoding="utf-8")
    assert committed_reference == GENERATOR["render_reference"](), "run `make docs`"


def test_api_reference_has_every_export():
    lines = GENERATOR["render_reference"]().splitlines()
    documented_names = {line.removeprefix("## ") for line in lines if line.startswith("## ")}
    assert documented_names == set(dir(pdrscan)) - {"__version__"}
