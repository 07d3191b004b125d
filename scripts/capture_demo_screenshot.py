"""Run the demo, and save its report as `docs/demo.jpg`. Needs Chromium and its driver."""

import io
import sys
import tempfile
from pathlib import Path

from PIL import Image

from pdrscan.core.run_layout import REPORT_FILE
from pdrscan.workflows.demo import run_demo

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browser import Page, start_browser

SCREENSHOT_PATH = Path(__file__).parents[1] / "docs" / "demo.jpg"
WINDOW_SIZE = (1280, 960)

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, start_browser("chromium") as driver:
        driver.set_window_size(*WINDOW_SIZE)
        Page(driver).open((run_demo(directory).folder / REPORT_FILE).as_uri())
        screenshot = Image.open(io.BytesIO(driver.get_screenshot_as_png()))
    screenshot.convert("RGB").save(SCREENSHOT_PATH, quality=88)
