import os
import subprocess
import sys
from pathlib import Path

from helpers import make_dataset

import pdrscan

# Hides the extras from this process and from its workers.
WITHOUT_EXTRAS = """
import sys

class Hiding:
    def find_spec(self, name, path, target=None):
        if name in ("torch", "torchvision", "timm", "lightning", "onnx", "distributed", "fastapi"):
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, Hiding())
"""


def run_without_extras(folder, *arguments):
    (folder / "sitecustomize.py").write_text(WITHOUT_EXTRAS)
    command = [sys.executable, "-m", "pdrscan", *arguments]
    python_path = os.pathsep.join([str(folder), str(Path(pdrscan.__file__).parents[1])])
    return subprocess.run(
        command, cwd=folder, env={"PYTHONPATH": python_path}, capture_output=True, text=True
    )


def test_screening_needs_no_extra(tmp_path):
    finished = run_without_extras(tmp_path, "demo")
    assert (finished.returncode, finished.stderr) == (0, "")


def test_calibrating_needs_no_extra(tmp_path):
    eyes = make_dataset(tmp_path / "eyes", count=12)
    arguments = ("calibrate", eyes, "--threshold", "0.2", "--out", "model")
    finished = run_without_extras(tmp_path, *arguments)
    assert finished.returncode == 0, finished.stderr
    assert (tmp_path / "model" / "model.json").exists()


def test_a_missing_extra_is_named(tmp_path):
    finished = run_without_extras(tmp_path, "train", "data", "--out", "model")
    assert finished.returncode == 2
    assert "pip install '.[train]'" in finished.stderr


def test_help_imports_nothing_heavy():
    script = "import sys, pdrscan.cli.main; print({'numpy', 'cv2', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_the_shipped_model_is_small_and_has_its_card(model):
    assert sum(path.stat().st_size for path in model.directory.iterdir()) < 25e6
    assert "model-labelled" in (model.directory / "MODEL_CARD.md").read_text()
