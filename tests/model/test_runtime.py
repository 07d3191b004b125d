import numpy as np
import pytest

from pdrscan.imaging.geometry import crop_fundus
from pdrscan.imaging.io.decoded_image import decode_array


@pytest.mark.parametrize(
    ("variant", "expected_logits", "expected_nv_sum"),
    [
        ("healthy", (4.83, -4.69, -5.43, -1.39), 3.1),
        ("diseased", (-3.93, -15.3, -2.83, 0.48), 326.9),
    ],
)
def test_shipped_model_output(variant, expected_logits, expected_nv_sum, demo_images, model):
    """If this fails, the thresholds and the model card must be measured again."""
    crop = crop_fundus(decode_array(np.asarray(demo_images[variant])), model.spec.frame_size)
    prediction = model.predict(crop)
    assert prediction.class_logits == pytest.approx(expected_logits, abs=0.1)
    assert prediction.probability_maps["nv"].sum() == pytest.approx(expected_nv_sum, abs=1)
