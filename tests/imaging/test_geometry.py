import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pdrscan.imaging.geometry import CropGeometry, crop_fundus
from pdrscan.imaging.io.decoded_image import decode_array
from pdrscan.screening.postprocessing import extract_polygons

property_settings = settings(max_examples=30, deadline=None, derandomize=True, database=None)
margins = st.tuples(st.integers(0, 250), st.integers(0, 250))


@property_settings
@given(
    st.integers(200, 400), margins, margins, st.sampled_from([0, 12, 128, 255]), st.floats(0, 6.28)
)
def test_mask_round_trip_preserves_position(
    radius, vertical_margins, horizontal_margins, margin_level, angle
):
    height, width = 2 * radius + sum(vertical_margins), 2 * radius + sum(horizontal_margins)
    center = np.array([horizontal_margins[0], vertical_margins[0]]) + radius
    spot = (center + 0.7 * radius * np.array([np.cos(angle), np.sin(angle)])).round().astype(int)
    image = np.full((height, width, 3), margin_level, np.uint8)
    cv2.circle(image, center.tolist(), radius, (200, 90, 40), -1)
    cv2.circle(image, spot.tolist(), 14, (200, 90, 250), -1)

    crop = crop_fundus(decode_array(image), 512)
    assert abs(crop.geometry.side - 2 * radius) < 0.03 * radius + 6
    mask = (crop.image[..., 2] > 145).astype(np.uint8) * 255
    mask &= cv2.erode(crop.fov_mask, np.ones((15, 15), np.uint8), borderValue=0)
    restored_mask = crop.geometry.warp_mask_to_image(mask)
    assert restored_mask.shape == (height, width)
    assert np.abs(np.argwhere(restored_mask).mean(axis=0)[::-1] - spot).max() < 0.75
    (polygon,) = extract_polygons(mask, crop.geometry)
    assert np.abs(np.linalg.norm(np.array(polygon) - spot, axis=1) - 14).max() < 2.5


@property_settings
@given(st.floats(-500, 500), st.floats(-500, 500), st.floats(50, 5000), st.integers(32, 1024))
def test_coordinates_round_trip(left, top, side, size):
    geometry, points = CropGeometry(left, top, side, 100, 100), np.array([[0.0, 0.0], [17.5, 80.0]])
    assert np.allclose(
        geometry.to_crop_coordinates(geometry.to_image_coordinates(points, size), size), points
    )


def test_crop_excludes_corner_text(retina_image):
    padded = cv2.copyMakeBorder(retina_image, 0, 0, 200, 200, cv2.BORDER_CONSTANT)
    labelled = cv2.putText(padded.copy(), "DOE, JANE", (10, 90), 0, 2.2, (255, 255, 255), 5)
    expected, actual = (crop_fundus(decode_array(image), 256) for image in (padded, labelled))
    assert expected.geometry == actual.geometry
    assert np.abs(expected.image.astype(int) - actual.image).mean() < 0.1


@pytest.mark.parametrize("margin_level", [0, 128])
def test_crop_position_ignores_margins(margin_level, retina_image):
    padded = np.pad(retina_image, ((11, 57), (203, 470), (0, 0)), constant_values=margin_level)
    expected, actual = (
        crop_fundus(decode_array(image), 768).geometry for image in (retina_image, padded)
    )
    assert (actual.left - 203, actual.top - 11, actual.side) == pytest.approx(
        (expected.left, expected.top, expected.side), abs=0.2 * expected.side / 768
    )
