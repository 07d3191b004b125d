"""The workbench's list, its dropped images and the run's referral list."""

from helpers import make_fundus_image, read_csv, save_image
from workbench_helpers import IMAGE_NAMES

import pdrscan


def test_reload_keeps_position(workbench):
    page = workbench.page
    workbench.sign_in("Ada")
    page.select("#filter", "urgent")
    page.select("#order", "uncertain")
    workbench.open_image("1_left.png")
    expected_rows = page.get_texts(".row")
    page.reload()
    workbench.wait_for_image("1_left.png")
    assert page.get_texts(".row") == expected_rows
    assert expected_rows[0].startswith("2_left.png")
    assert len(expected_rows) == 2


def test_referable_image_is_set_apart(workbench):
    workbench.sign_in("Ada")
    workbench.open_image("2_right.png")
    assert workbench.page.get_text("#flag") == "Referable, no PDR"
    assert len(workbench.page.get_texts(".row.referable")) == 1


def test_hidden_overlay_is_indicated(workbench):
    workbench.sign_in("Ada")
    workbench.page.press("o")
    workbench.open_image("2_left.png")
    assert workbench.page.get_text("#overlay-state") == "Outlines are hidden"
    workbench.page.press("o")
    assert workbench.page.get_text("#overlay-state") == ""


def test_missing_file_cannot_be_graded(workbench, server):
    page = workbench.page
    (server.image_directory / "2_right.png").unlink()
    workbench.sign_in("Ada")
    page.click(".row", "2_right.png")
    page.wait_for_text("#alert", "2_right.png is missing")
    assert "Errno" not in page.get_text("#alert")
    page.press("1")
    workbench.open_image("1_left.png")
    assert server.get_categories() == {}


def test_comparison_shows_previous_visit(workbench):
    page = workbench.page
    workbench.sign_in("Ada")
    page.wait_for_count("#thumbnails canvas", 3)
    page.press("v", "t")
    page.wait_for_count("#comparison canvas", 3)
    current_visit, previous_visit = page.get_texts("#comparison section")
    assert "This visit 2026-11-20" in current_visit
    assert "Previous visit 2025-10-21" in previous_visit
    assert "No right eye image" in previous_visit
    page.wait_until(lambda: workbench.count_painted_canvases("#comparison") == 3)
    page.click("#comparison section:last-child button")
    workbench.wait_for_image("1_previous_left.png")


def test_dropped_image_is_added_once(workbench, server, tmp_path):
    page = workbench.page
    content = save_image(make_fundus_image(9, 400), tmp_path / "new.png").read_bytes()
    listed_content = (server.image_directory / "1_left.png").read_bytes()
    workbench.sign_in("Ada")
    workbench.drop_files(
        {"copy.png": listed_content, "9_right.png": content, "again.png": content, "<b>.jpg": b"a"}
    )
    page.wait_for_text("#alert", "<b>.jpg: Not read")
    assert page.get_text("#notice") == "Added 1 of 4 files. 2 already in the run."
    assert page.get_text("#image-name") == "9_right.png"
    assert len(page.get_texts(".row")) == len(IMAGE_NAMES) + 1
    page.wait_until(lambda: "9" in server.get_outcomes())
    page.click("#remove-upload")
    page.wait_for_count(".row", len(IMAGE_NAMES))
    page.wait_until(lambda: "9" not in server.get_outcomes())


def test_grader_decision_reaches_outputs(workbench, server):
    workbench.sign_in("Ada")
    workbench.open_image("3_left.png")
    workbench.choose_category("4")
    workbench.page.wait_until(lambda: server.get_outcomes().get("3") == "urgent")
    server.stop()
    patient_rows = read_csv(server.run_directory / "patients.csv")
    assert {row["patient_flag"] for row in patient_rows if row["patient"] == "3"} == {"urgent"}
    workbench.page.open((server.run_directory / "report.html").as_uri())
    workbench.page.wait_for_text("body", "Ada")


def test_new_images_join_open_page(workbench, server):
    workbench.sign_in("Ada")
    save_image(make_fundus_image(77, 400), server.image_directory / "77_left.png")
    pdrscan.screen_to_folder(server.image_directory, server.run_directory, workers=1)
    workbench.page.wait_for_text(".row", "77_left.png")
    assert workbench.page.get_text("#image-name") == "1_left.png"
    workbench.open_image("77_left.png")
    workbench.choose_category("5")
    assert server.get_categories() == {"77_left.png": ["ungradable"]}
