import cv2
import numpy as np
import pytest

from pdrscan.referrals.redaction import redact_pixels


@pytest.fixture(scope="module")
def truncated_field(retina_image):
    """A 700 px field, cut flat at rows 70 and 630, in a margin."""
    field = cv2.resize(retina_image, (700, 700), interpolation=cv2.INTER_AREA)
    return np.pad(field[70:-70], ((70, 70), (50, 50), (0, 0)))


@pytest.mark.parametrize(
    "positions",
    [[(250, 66)], [(250, 660)], [(0, 30), (560, 30), (0, 698)]],
    ids=["touching_top", "touching_bottom", "corners"],
)
def test_redact_pixels_removes_text(positions, truncated_field):
    pixels = truncated_field.copy()
    for position in positions:
        cv2.putText(pixels, "DOE JANE 1960", position, 0, 1.1, (255, 255, 255), 3)
    redacted = redact_pixels(pixels)
    assert not redacted[:68].any()
    assert not redacted[632:].any()
    assert np.array_equal(redacted[120:580, 200:600], truncated_field[120:580, 200:600])


def test_redact_pixels_refuses_document():
    page = np.full((700, 1000, 3), (250, 240, 225), np.uint8)
    for row in range(100, 600, 30):
        cv2.putText(page, "Dear Jane Doe, see you on Monday", (100, row), 0, 1, (0, 0, 0), 4)
    assert redact_pixels(page) is None


def test_redact_pixels_refuses_image_without_margin(truncated_field):
    assert redact_pixels(truncated_field[200:500, 250:550].copy()) is None
