"""Work in the workbench is saved, or visibly unsaved and retried."""

import pytest
from workbench_helpers import MARKER_POINT


def test_drawing_is_saved_without_input(workbench, server):
    workbench.sign_in("Ada")
    workbench.draw_dot()
    workbench.wait_for_save_state("unsaved")
    workbench.wait_for_save_state("saved")
    assert server.get_mask_tools("1_left.png") == ["model", "brush"]


@pytest.mark.parametrize("next_action", ["save", "move", "drop", "change_grader", "reload"])
def test_open_polygon_is_saved(workbench, server, next_action):
    page = workbench.page
    workbench.sign_in("Ada")
    page.press("p")
    workbench.click_image(MARKER_POINT, (500, 300), (500, 400))
    workbench.wait_for_save_state("unsaved")
    {
        "save": lambda: page.press("s"),
        "move": lambda: page.press("ArrowRight"),
        "drop": lambda: workbench.drop_files({"notes.txt": b"text"}),
        "change_grader": lambda: page.click("#reader"),
        "reload": page.reload,
    }[next_action]()
    page.wait_until(lambda: server.get_readings("1_left.png"))
    workbench.wait_for_save_state("saved")
    assert server.get_mask_tools("1_left.png") == ["model", "polygon"]
    assert len(server.get_readings("1_left.png")) == 1


def test_failed_class_is_retried(workbench, server):
    page = workbench.page
    workbench.sign_in("Ada")
    server.failing_path = "/api/readings"
    page.press("3")
    page.wait_for_text("#alert", "1_left.png is not saved")
    page.press("s", "ArrowRight")
    workbench.wait_for_image("1_right.png")
    assert page.get_text("#save-state") == "Not saved: retrying"
    page.reload()
    page.wait_for_text("#alert", "1_left.png is not saved")
    server.failing_path = None
    workbench.wait_for_save_state("saved")
    assert server.get_categories() == {"1_left.png": ["ambiguous"]}


@pytest.mark.parametrize("is_image_loading", [False, True])
def test_stale_draft_does_not_overwrite(workbench, server, is_image_loading):
    page = workbench.page
    workbench.sign_in("Ada")
    server.failing_path = "/api/readings"
    workbench.draw_dot()
    page.press("s")
    workbench.wait_for_save_state("retrying")
    server.add_reading("1_left.png", "Ada", "past_nv")
    server.failing_path = None
    server.blocked_path = "/api/images" if is_image_loading else None
    page.reload()
    workbench.wait_for_save_state("conflict")
    if not is_image_loading:
        workbench.wait_for_image("1_left.png")
    page.click("#alert button", "Keep the other version")
    server.blocked_path = None
    page.wait_for_text("#categories [aria-pressed=true]", "Past NV")
    assert "drawn" not in workbench.get_mask_state("new vessels")
    assert server.get_categories() == {"1_left.png": ["past_nv"]}


def test_conflict_can_be_overwritten(workbench, server):
    workbench.sign_in("Ada")
    server.add_reading("1_left.png", "Ada", "past_nv")
    workbench.page.press("4")
    workbench.page.click("#alert button", "Keep this version")
    workbench.wait_for_save_state("saved")
    assert server.get_categories() == {"1_left.png": ["past_nv", "active_nv"]}


def test_discarding_cancels_overwriting(workbench, server):
    page = workbench.page
    workbench.sign_in("Ada")
    server.add_reading("1_left.png", "Ada", "past_nv")
    page.press("4")
    workbench.wait_for_save_state("conflict")
    server.blocked_path = "/api/images"
    page.click("#alert button", "Keep this version")
    page.click("#alert button", "Keep the other version")
    server.blocked_path = None
    workbench.wait_for_image("1_left.png")
    workbench.wait_for_save_state("saved")
    assert server.get_categories() == {"1_left.png": ["past_nv"]}


def test_page_survives_server_restart(workbench, server):
    page = workbench.page
    workbench.sign_in("Ada")
    server.stop()
    page.wait_for_text("#alert", "The server does not respond")
    page.press("ArrowRight")
    page.wait_for_text(".row[aria-selected=true]", "1_left.png")
    workbench.wait_for_image("1_left.png")
    assert workbench.find_marker()
    page.press("4")
    workbench.wait_for_save_state("retrying")
    server.start()
    workbench.wait_for_save_state("saved")
    page.wait_for_count("#alert", 0)
    assert server.get_categories() == {"1_left.png": ["active_nv"]}
    page.press("ArrowRight")
    workbench.wait_for_image("1_right.png")
