import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from PIL import Image

import pdrscan
from pdrscan.cli.main import main
from pdrscan.imaging.sample_image import load_sample_image
from pdrscan.workflows.demo import create_demo_images

pytest_plugins = ["browser"]
SHARED = Path(__file__).parents[2] / "shared" / "fundus"


@dataclass
class CliResult:
    exit_code: int
    output: str


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs the command line in this process, from `tmp_path`."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["pdrscan", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return CliResult(stop.value.code, "".join(capsys.readouterr()))

    return run


@pytest.fixture(scope="session")
def retina_image():
    return load_sample_image()


@pytest.fixture(scope="session")
def demo_images():
    healthy, diseased, blurred = map(Image.fromarray, create_demo_images().values())
    return {"healthy": healthy, "diseased": diseased, "blurred": blurred}


@pytest.fixture(scope="session")
def model():
    return pdrscan.Model()


@pytest.fixture(scope="session")
def fundus_directory():
    if not SHARED.is_dir():
        pytest.skip("the real photographs are not in ../shared/fundus")
    return SHARED
