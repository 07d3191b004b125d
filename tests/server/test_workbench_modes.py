"""Blind reading, adjudication and agreement in the workbench."""

import pytest
from helpers import read_csv
from workbench_helpers import IMAGE_NAMES, make_square

from pdrscan.core.annotations import Shape

NV_MASKS = {"nv": [Shape(tool="polygon", rings=[make_square((330, 200))])]}
FIRST_GRADER_COLOUR = (255, 225, 77)
SECOND_GRADER_COLOUR = (0, 229, 255)
MODEL_RESPONSE_TERMS = ["p_pdr", "referable", "urgent", "outlines", "reason", "rings"]
MODEL_PAGE_TERMS = ["%", "model's", "suspected", "✓", "Saved 1_"]


def get_dom_text(page):
    """Return the text of everything but the sign-in form, including hidden elements."""
    return page.evaluate("""
      const sections = [...document.querySelectorAll("body > :not(#sign-in)")];
      const comment = document.getElementById("comment").value;
      return [comment, ...sections.map((section) => section.textContent)].join();
    """)


def add_dispute(server):
    server.add_reading("1_left.png", "Ada", "active_nv", masks=NV_MASKS)
    server.add_reading("1_left.png", "Bo", "ambiguous", masks=NV_MASKS, comment="maybe IRMA")


def test_blind_responses_omit_opinions(workbench, server):
    server.add_reading("1_left.png", "Ada", "active_nv", masks=NV_MASKS, comment="secret")
    server.add_reading("1_left.png", "Bo", "active_nv", masks=NV_MASKS)
    workbench.sign_in("Bo", "blind")
    workbench.open_image("1_left.png")
    response_text = "".join(server.json_responses)
    leaked_terms = [
        term for term in [*MODEL_RESPONSE_TERMS, "Ada", "secret"] if term in response_text
    ]
    assert "own_reading" in response_text
    assert "1_left.png" in response_text
    assert leaked_terms == []
    assert workbench.page.get_texts("#categories :is([aria-pressed=true], .suggested)") == []


def test_grader_change_clears_page(workbench, server):
    page = workbench.page

    def find_leaked_terms():
        return [term for term in [*MODEL_PAGE_TERMS, "Ada", "secret"] if term in get_dom_text(page)]

    workbench.sign_in("Ada")
    page.fill("#comment", "secret")
    page.press("Escape")
    workbench.choose_category("4")
    workbench.open_image("1_left.png")
    page.wait_for_text(".row", "✓")
    assert len(find_leaked_terms()) == len(MODEL_PAGE_TERMS) + 2
    server.failing_path = "/api/"
    page.press("3")
    workbench.wait_for_save_state("retrying")
    page.click("#reader")
    assert find_leaked_terms() == []
    workbench.submit_sign_in("Bo", "blind")
    page.wait_for_text("#alert", "Retrying")
    assert find_leaked_terms() == []
    assert workbench.find_marker() is None
    server.failing_path = None
    workbench.wait_for_save_state("saved")
    workbench.open_image("1_left.png")
    assert find_leaked_terms() == []
    assert server.get_categories()["1_left.png"][-1] == "ambiguous"


def test_blind_mode_is_remembered(workbench, server):
    page = workbench.page
    workbench.sign_in("Ada", "blind")
    with page.open_tab():
        page.open(server.url)
        page.click("#sign-in button")
        page.wait_for_text("#reader", "Ada · blind")


def test_agreement_separates_blind_readings(workbench, server):
    for name, ada_category, bo_category in [
        ("1_left.png", "active_nv", "ambiguous"),
        ("1_right.png", "no_nv", "no_nv"),
    ]:
        server.add_reading(name, "Ada", ada_category, mode="blind")
        server.add_reading(name, "Bo", bo_category, mode="blind")
    server.add_reading("1_left.png", "Ada", "active_nv", masks={"nv": []})
    workbench.sign_in("Bo")
    workbench.open_image("1_left.png")
    workbench.page.press("c")
    workbench.choose_category("4")
    workbench.page.click("#show-agreement")
    workbench.page.wait_for_count("#agreement table", 2)
    blind_table, assisted_table = workbench.page.get_texts("#agreement table")
    assert "both blind: 2 images" in blind_table
    assert "0.33" in blind_table
    assert assisted_table.count("no value") == 2
    assert "undefined" not in assisted_table


def test_adjudicator_sees_both_outlines(workbench, server):
    add_dispute(server)
    workbench.sign_in("Cy", "adjudicating")
    assert workbench.page.get_text("#progress") == "0 of 1 read"
    assert "maybe IRMA" in workbench.page.get_text("#other-readings")
    assert workbench.find_colour(FIRST_GRADER_COLOUR, tolerance=10)
    assert workbench.find_colour(SECOND_GRADER_COLOUR, tolerance=10)


@pytest.mark.parametrize(
    ("copies_outlines", "expected_origin"), [(False, "nv: drawn by Ada"), (True, "nv: drawn by Cy")]
)
def test_adjudication_exports_upheld_mask(workbench, server, cli, copies_outlines, expected_origin):
    add_dispute(server)
    workbench.sign_in("Cy", "adjudicating")
    workbench.page.click("#other-readings b", "Ambiguous")
    if copies_outlines:
        workbench.page.click("#other-readings button")
    workbench.choose_category("4")
    workbench.page.wait_for_text("#progress", "1 of 1 read")
    assert cli("data", "import", "reviews", server.run_directory, "--out", "set").exit_code == 0
    (row,) = read_csv("set/labels.csv")
    assert row["category"] == "active_nv"
    assert row["masks_by"] == expected_origin


def test_early_adjudication_can_be_withdrawn(workbench, server):
    page = workbench.page
    server.add_reading("1_left.png", "Cy", "no_nv", mode="adjudicating")
    add_dispute(server)
    workbench.sign_in("Cy", "adjudicating")
    assert page.get_text("#progress") == "0 of 1 read"
    workbench.choose_category("1")
    page.wait_for_text(".row", "✓ No NV")
    page.click("#withdraw")
    page.wait_for_text(".row", "disputed")
    page.select("#filter", "all")
    page.wait_for_count(".row", len(IMAGE_NAMES))
