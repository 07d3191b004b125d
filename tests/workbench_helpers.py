"""A run with fixed results, a server for it with fault injection, and a page object."""

import asyncio
import base64
import hashlib
import socket
import threading
from dataclasses import replace
from pathlib import Path

import cv2
import uvicorn
from helpers import make_fundus_image, read_csv, save_image, write_csv
from reading_helpers import make_reading
from selenium.webdriver.common.actions.mouse_button import MouseButton
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from starlette.responses import JSONResponse

import pdrscan
from pdrscan.core.annotations import find_grader_reading
from pdrscan.core.result import Flag
from pdrscan.server.app import create_app
from pdrscan.storage.review_database import ReviewDatabase
from pdrscan.storage.run_database import open_run_database

IMAGE_SIZE = 640
MARKER_POINT = (420, 380)  # a blue dot, which a test can find on the canvas at any zoom
NV_POINT = (250, 200)
LASER_POINT = (180, 340)


def make_square(centre, radius=25):
    x, y = centre
    return [(x + dx * radius, y + dy * radius) for dx, dy in [(-1, -1), (1, -1), (1, 1), (-1, 1)]]


CLEARED_RESULT = {
    "flag": Flag.NO_PDR_FOUND,
    "category": "no_nv",
    "reason": "No PDR found.",
    "gradable": "yes",
    "grade": 0,
    "p_pdr": 0.01,
    "p_referable": 0.01,
    "is_referable": False,
    "outlines": {},
}
URGENT_RESULT = CLEARED_RESULT | {
    "flag": Flag.URGENT,
    "category": "active_nv",
    "reason": "Active new vessels suspected.",
    "grade": 4,
    "p_pdr": 0.98,
    "p_referable": 0.99,
    "is_referable": True,
    "outlines": {"nv": [make_square(NV_POINT)], "laser": [make_square(LASER_POINT)]},
}
# In worklist order. These replace the model's results, so that no test depends on its scores.
RESULTS_BY_NAME = {
    "1_left.png": URGENT_RESULT,
    "1_right.png": CLEARED_RESULT | {"p_pdr": 0.02},
    "1_previous_left.png": CLEARED_RESULT,
    "2_left.png": URGENT_RESULT | {"category": "past_nv", "p_pdr": 0.8},
    "2_right.png": CLEARED_RESULT | {"grade": 3, "p_referable": 0.9, "is_referable": True},
    "3_left.png": CLEARED_RESULT,
    "3_right.png": CLEARED_RESULT,
}
IMAGE_NAMES = list(RESULTS_BY_NAME)

READ_CANVAS_AFTER_PAINT = """
  const waitForFrame = () => new Promise(requestAnimationFrame);
  const canvas = document.getElementById("canvas");
  return waitForFrame().then(waitForFrame).then(() => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const bounds = canvas.getBoundingClientRect();
    const [colour, tolerance] = arguments;
    let [sumX, sumY, count] = [0, 0, 0];
    for (let index = 0; index < data.length / 4; index++) {
      const differences = colour.map((value, channel) => data[4 * index + channel] - value);
      if (differences.some((difference) => Math.abs(difference) > tolerance)) continue;
      sumX += index % canvas.width;
      sumY += Math.floor(index / canvas.width);
      count++;
    }
    return count ? [bounds.left + sumX / count + 0.5, bounds.top + sumY / count + 0.5] : null;
  });
"""
DROP_FILES = """
  const dataTransfer = new DataTransfer();
  for (const [name, base64] of arguments[0]) {
    const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
    dataTransfer.items.add(new File([bytes], name));
  }
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
"""


def create_run(root):
    """Screen `root/images` into `root/run`, and replace the results with RESULTS_BY_NAME."""
    manifest_rows = []
    for seed, name in enumerate(IMAGE_NAMES):
        image = make_fundus_image(seed, IMAGE_SIZE)
        save_image(cv2.circle(image, MARKER_POINT, 4, (0, 0, 255), -1), root / "images" / name)
        date = "2025-10-21" if "previous" in name else "2026-11-20"
        eye = Path(name).stem.split("_")[-1]
        manifest_rows.append({"image": name, "patient": name[0], "eye": eye, "date": date})
    write_csv(root / "manifest.csv", manifest_rows)
    pdrscan.screen_to_folder(root / "images", root / "run", manifest=root / "manifest.csv")
    with open_run_database(root / "run") as database:
        for entry in database.list_entries():
            result = replace(entry.result, **RESULTS_BY_NAME[entry.name])
            database.put_entry(replace(entry, result=result))


class WorkbenchServer:
    """Serves `root/run` on loopback, in a thread of the test process.

    Attributes:
        failing_path: Requests whose path starts with this get status 500.
        blocked_path: Requests whose path starts with this wait until it changes.
        json_responses: The body of each JSON response.
    """

    def __init__(self, root):
        self.image_directory = root / "images"
        self.run_directory = root / "run"
        self.port = 0
        self.failing_path = self.blocked_path = None
        self.json_responses = []

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/"

    def start(self):
        self._app = create_app(run_directory=self.run_directory)
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        config = uvicorn.Config(self._handle_request, interface="asgi3", log_config=None)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],))
        self._thread.start()

    def stop(self):
        self.blocked_path = None
        self._server.should_exit = True
        self._thread.join()

    async def _handle_request(self, scope, receive, send):
        async def record_and_send(message):
            if message.get("body", b"").startswith((b"{", b"[")):
                self.json_responses.append(message["body"].decode(errors="replace"))
            await send(message)

        path = scope.get("path", "")
        while path.startswith(self.blocked_path or ()):
            await asyncio.sleep(0.01)
        if path.startswith(self.failing_path or ()):
            await JSONResponse({"detail": "Injected failure"}, 500)(scope, receive, send)
        else:
            await self._app(scope, receive, record_and_send)

    def compute_hash(self, name):
        return hashlib.sha256((self.image_directory / name).read_bytes()).hexdigest()

    def get_readings(self, name):
        return ReviewDatabase(self.run_directory).get_history(self.compute_hash(name))

    def get_categories(self):
        """Return the class of every stored reading, by file name."""
        histories = ReviewDatabase(self.run_directory).get_histories().values()
        return {
            Path(history[0].path).name: [reading.category for reading in history]
            for history in histories
        }

    def get_mask_tools(self, name):
        return [shape.tool for shape in self.get_readings(name)[-1].masks["nv"]]

    def get_outcomes(self):
        """Return each patient's most urgent outcome in referrals.csv."""
        rows = read_csv(self.run_directory / "referrals.csv")
        return {row["patient"]: row["outcome"] for row in reversed(rows)}

    def add_reading(self, name, grader, category, **fields):
        """Store a reading as another browser would."""
        reading = make_reading(
            grader,
            category,
            sha256=self.compute_hash(name),
            path=str(self.image_directory / name),
            width=IMAGE_SIZE,
            height=IMAGE_SIZE,
            **fields,
        )
        previous = find_grader_reading(self.get_readings(name), grader, reading.mode)
        ReviewDatabase(self.run_directory).add_reading(reading, previous and previous.id)


class WorkbenchPage:
    """The actions of a grader on the workbench."""

    def __init__(self, page, server):
        self.page = page
        self.server = server

    def sign_in(self, grader, mode="assisted"):
        self.page.open(self.server.url)
        self.submit_sign_in(grader, mode)
        self.wait_for_image("")

    def submit_sign_in(self, grader, mode):
        self.page.click(f"#sign-in [value={mode}]")
        self.page.fill("#sign-in [name=grader]", grader)
        self.page.press("Enter")

    def wait_for_image(self, name):
        """Wait until the image is displayed and accepts a class."""
        self.page.wait_for_element("#panel:has(#categories[aria-disabled=false]) #image-name", name)

    def wait_for_save_state(self, state):
        script = "return document.getElementById('save-state').dataset.state"
        self.page.wait_until(
            lambda: self.page.evaluate(script) == state, lambda: self.page.get_text("body")
        )

    def open_image(self, name):
        self.page.click(".row", name)
        self.wait_for_image(name)

    def choose_category(self, key):
        name = self.page.get_text("#image-name")
        self.page.press(key)
        self.page.wait_for_text("#notice", f"Saved {name}")
        self.wait_for_image("")

    def get_mask_state(self, lesion_display_name):
        return self.page.wait_for_element("#lesions button", lesion_display_name).text

    def find_colour(self, colour, tolerance):
        """Return the centroid of the canvas pixels with `colour`, in page coordinates, or None."""
        return self.page.evaluate(READ_CANVAS_AFTER_PAINT, colour, tolerance)

    def find_marker(self):
        return self.find_colour((0, 0, 255), tolerance=100)

    def click_screen(self, *points):
        actions = self.page.create_actions()
        for x, y in points:
            actions.w3c_actions.pointer_action.move_to_location(round(x), round(y)).click()
        actions.perform()

    def click_image(self, *points):
        """Click at image coordinates, while the field of view is fitted to the canvas."""
        canvas = self.page.wait_for_element("#canvas").rect
        scale = min(canvas["width"], canvas["height"]) / IMAGE_SIZE
        marker_x, marker_y = self.find_marker()
        offsets = [(x - MARKER_POINT[0], y - MARKER_POINT[1]) for x, y in points]
        self.click_screen(*[(marker_x + dx * scale, marker_y + dy * scale) for dx, dy in offsets])

    def draw_dot(self):
        self.page.press("b")
        self.click_image((300, 450))

    def zoom_and_pan(self):
        x, y = map(round, self.find_marker())
        origin = ScrollOrigin.from_viewport(x, y)
        self.page.create_actions().scroll_from_origin(origin, 0, -700).perform()
        actions = self.page.create_actions()
        pointer = actions.w3c_actions.pointer_action
        pointer.move_to_location(x, y).pointer_down(MouseButton.RIGHT)
        pointer.move_to_location(x - 70, y - 50).pointer_up(MouseButton.RIGHT)
        actions.perform()

    def count_painted_canvases(self, selector):
        return self.page.evaluate(
            """return [...document.querySelectorAll(`${arguments[0]} canvas`)].filter((canvas) => {
                 const centre = [canvas.width / 2, canvas.height / 2];
                 return canvas.getContext("2d").getImageData(...centre, 1, 1).data[0] > 0;
               }).length""",
            selector,
        )

    def drop_files(self, contents_by_name):
        files = [
            (name, base64.b64encode(content).decode()) for name, content in contents_by_name.items()
        ]
        self.page.evaluate(DROP_FILES, files)
