"""The workbench records what the grader chose, and nothing else."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import read_csv
from selenium.webdriver import Keys
from workbench_helpers import IMAGE_NAMES, LASER_POINT, MARKER_POINT, NV_POINT

from pdrscan.datasets.masks import read_mask


def compute_centroid(mask):
    return np.argwhere(mask).mean(axis=0)[::-1]


def test_enter_saves_marked_class(workbench, server):
    workbench.sign_in("Ada")
    workbench.choose_category("Enter")
    assert server.get_categories() == {"1_left.png": ["active_nv"]}
    assert workbench.page.get_text("#image-name") == "1_right.png"
    workbench.page.wait_for_text("#progress", f"1 of {len(IMAGE_NAMES)} read")


@pytest.mark.parametrize("input_device", ["mouse", "keyboard"])
def test_repeated_input_grades_one_image(workbench, server, input_device):
    workbench.sign_in("Ada")
    actions = workbench.page.create_actions()
    if input_device == "mouse":
        button = workbench.page.wait_for_element("[data-category=no_nv]")
        actions.click(button).pause(0.15).click().perform()
    else:
        actions.send_keys("1").pause(0.15).send_keys("1").perform()
    workbench.wait_for_image("1_right.png")
    assert server.get_categories() == {"1_left.png": ["no_nv"]}


def test_enter_activates_focused_button(workbench, server):
    workbench.sign_in("Ada")
    workbench.page.wait_for_element("#show-agreement").send_keys(Keys.ENTER)
    workbench.page.wait_for_text("#agreement", "No image has been read by two graders")
    workbench.page.press("Escape")
    workbench.page.wait_for_element("[data-category=ungradable]").send_keys(Keys.ENTER)
    workbench.wait_for_image("1_right.png")
    assert server.get_categories() == {"1_left.png": ["ungradable"]}


def test_enter_does_not_contradict_flag(workbench, server):
    workbench.sign_in("Ada")
    workbench.open_image("2_left.png")
    workbench.page.press("Enter")
    workbench.page.wait_for_text("#notice", "Choose a class")
    assert server.get_categories() == {}


def test_marked_class_agrees_with_edits(workbench):
    page = workbench.page
    workbench.sign_in("Ada")
    page.press("c")
    assert page.get_texts(".suggested") == []
    page.press("z")
    assert "Active NV" in page.get_text(".suggested")
    page.press("g")
    assert page.get_texts(".suggested") == []


def test_eraser_ignores_other_lesion(workbench, server):
    workbench.sign_in("Ada")
    workbench.page.press("e")
    workbench.click_image(LASER_POINT)
    workbench.page.wait_for_text("#notice", "Nothing erased")
    workbench.choose_category("4")
    assert server.get_readings("1_left.png")[-1].masks == {}


def test_reset_restores_model_outline(workbench, server):
    workbench.sign_in("Ada")
    workbench.page.press("c")
    workbench.open_image("1_right.png")
    workbench.open_image("1_left.png")
    assert "absent" in workbench.get_mask_state("new vessels")
    workbench.page.press("r")
    assert "model's" in workbench.get_mask_state("new vessels")
    workbench.choose_category("4")
    assert server.get_readings("1_left.png")[-1].masks == {}


def test_grade_and_comment_are_saved(workbench, server):
    workbench.sign_in("Ada")
    workbench.page.click("[data-grade='2']")
    workbench.page.press("g", "m", *"<b>IRMA</b> 1 5", "Escape")
    workbench.choose_category("1")
    reading = server.get_readings("1_left.png")[-1]
    assert reading.category == "no_nv"
    assert reading.grade == 3
    assert reading.comment == "<b>IRMA</b> 1 5"
    workbench.open_image("1_left.png")
    assert workbench.page.get_texts("#grades [aria-pressed=true]") == ["3"]
    assert workbench.page.get_texts("#grades :disabled") == ["4"]


def test_exported_masks_match_pointer(workbench, server, cli):
    page = workbench.page
    workbench.sign_in("Ada")
    page.press("b")
    workbench.click_screen(workbench.find_marker())
    workbench.click_image((200, 450))
    page.press("z")
    workbench.zoom_and_pan()
    x, y = workbench.find_marker()
    page.press("e")
    workbench.click_screen((x, y))
    page.press("l", "p")
    workbench.click_screen(
        *[(x + dx, y + dy) for dx, dy in [(-60, -60), (60, -60), (60, 60), (-60, 60)]]
    )
    workbench.choose_category("4")

    assert cli("data", "import", "reviews", server.run_directory, "--out", "set").exit_code == 0
    (row,) = read_csv("set/labels.csv")
    assert row["category"] == "active_nv"
    assert row["graded_by"] == "Ada (assisted)"
    assert row["masks_by"] == "fibrous: drawn by Ada; nv: model outline corrected by Ada"
    masks = {path.parts[2]: read_mask(path) for path in Path().glob("set/masks/**/*.png")}
    assert masks["nv"][NV_POINT[::-1]]
    assert not masks["nv"][450, 200]
    assert compute_centroid(masks["fibrous"]) == pytest.approx(MARKER_POINT, abs=1)
    marker_x, marker_y = MARKER_POINT
    brush_ring = masks["nv"][marker_y - 40 : marker_y + 41, marker_x - 40 : marker_x + 41]
    assert compute_centroid(brush_ring) == pytest.approx((40, 40), abs=2.5)
    hole_centroid = cv2.connectedComponentsWithStats(255 - brush_ring)[3][2]
    assert hole_centroid == pytest.approx((40, 40), abs=1)
