import pytest

from pdrscan.imaging.geometry import crop_fundus
from pdrscan.imaging.io.decoded_image import decode_array
from pdrscan.imaging.sample_image import load_sample_image
from pdrscan.imaging.sharpness import has_fine_detail


@pytest.mark.parametrize("frame_size", [128, 256, 512, 768, 1024])
def test_sharp_image_has_detail_at_every_frame_size(frame_size):
    crop = crop_fundus(decode_array(load_sample_image()), frame_size)
    assert has_fine_detail(crop)
