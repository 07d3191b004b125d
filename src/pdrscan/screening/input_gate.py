"""The input gate: whether an image is a single colour fundus photograph, and if not, what it is.

Colours are judged by rules, since illumination normalization hides them from the classifier.
"""

import cv2
import numpy as np

from pdrscan.core.arrays import FloatArray
from pdrscan.core.labels import ImageType
from pdrscan.imaging.geometry import FundusCrop
from pdrscan.imaging.sharpness import has_fine_detail
from pdrscan.model.prediction import Prediction
from pdrscan.model.spec import Head

MIN_FIELD_DIAMETER = 384  # pixels
SAMPLING_STEP = 16  # pixels between the samples of the colour statistics
BLACK_LEVEL, DIM_LEVEL, MID_GREY = 8, 45, 128  # grey levels
MIN_STANDARD_DEVIATION, MIN_DIM_STANDARD_DEVIATION = 1.0, 2.0  # grey levels
MIN_SATURATION = 0.04  # the range of the channels, as a fraction of the brightness
# Of the chroma that luminance does not predict: in grey levels, and relative to the luminance's.
MIN_CHROMA_DEVIATION, MIN_RELATIVE_CHROMA_DEVIATION = 1.5, 0.09
FILTERED_MEDIAN_TOLERANCE = 20  # grey levels from MID_GREY, and between the channels
MAX_BLUE_TO_RED_RATIO = 1.05
MIN_RECTANGLE_FILL = 0.985  # of the field's bounding box
MAX_TIGHT_CROP_P_UNGRADABLE = 0.99  # photographs of scenes and people are above it

UNSUPPORTED_TYPE_DESCRIPTIONS: dict[str, str] = {
    ImageType.WIDE_FIELD: "a wide-field photograph",
    ImageType.OTHER: "not a colour fundus photograph",
    ImageType.MONOCHROME: "a monochrome image (grey, red-free, infrared or an angiogram)",
    ImageType.FALSE_COLOR: "an image in false colours",
    ImageType.FILTERED: "a filtered image in false colours",
    ImageType.COMPOSITE: "a montage of several images",
    ImageType.EXTERNAL_EYE: "a photograph of the outside of the eye",
}


def find_unsupported_reason(
    crop: FundusCrop,
    prediction: Prediction,
    out_of_range_threshold: float,
    tagged_type: ImageType | None,
) -> str:
    """Return why the model's scores mean nothing for `crop`, in plain words; blank if they do.

    Args:
        crop: The image.
        prediction: The model's output for it.
        out_of_range_threshold: Applies to `prediction.p_out_of_range`.
        tagged_type: The image type that DICOM tags state, if any.
    """
    if tagged_type and tagged_type != ImageType.STANDARD:
        return _describe_image_type(tagged_type)
    if crop.field_count > 1:
        return _describe_image_type(ImageType.COMPOSITE)
    grid = np.s_[::SAMPLING_STEP, ::SAMPLING_STEP]
    colors = crop.image[grid][crop.fov_mask[grid] > 0].astype(np.float32)
    brightness = float(colors.mean(axis=0).max()) if len(colors) else 0.0
    is_dim = brightness < DIM_LEVEL
    deviation = float(colors.std(axis=0).max()) if len(colors) else 0.0
    if brightness < BLACK_LEVEL or (is_dim and deviation < MIN_DIM_STANDARD_DEVIATION):
        return "too dark: the retina is not lit"
    if deviation < MIN_STANDARD_DEVIATION:
        return "the picture is blank"
    if (side := round(crop.geometry.side)) < MIN_FIELD_DIAMETER:
        return f"too small: the field is {side} pixels across, and {MIN_FIELD_DIAMETER} are needed"
    is_grey = np.ptp(colors, axis=1).mean() < MIN_SATURATION * brightness
    if is_grey or (not is_dim and _is_single_palette(colors)):
        return _describe_image_type(ImageType.MONOCHROME)
    if _is_high_pass_filtered(colors):
        return _describe_image_type(ImageType.FILTERED)
    image_types = prediction.head_probabilities.get(Head.IMAGE_TYPE, {})
    if prediction.p_out_of_range > out_of_range_threshold:
        # A featureless retina slightly resembles the outside of the eye.
        is_standard_likeliest = image_types[ImageType.STANDARD] == max(image_types.values())
        if is_standard_likeliest and not has_fine_detail(crop):
            return "too blurred to be recognized as a fundus photograph"
        unsupported_types = image_types.keys() - {ImageType.STANDARD}
        return _describe_image_type(max(unsupported_types, key=image_types.__getitem__))
    red, _, blue = colors.mean(axis=0)
    if blue > MAX_BLUE_TO_RED_RATIO * red and not is_dim:
        return _describe_image_type(ImageType.FALSE_COLOR)
    _, _, width, height = cv2.boundingRect(crop.fov_mask)
    is_rectangular = cv2.countNonZero(crop.fov_mask) > MIN_RECTANGLE_FILL * width * height
    # Only a gate that was trained on montages has also learnt to tell a tight crop from a scene.
    is_tight_crop = (
        ImageType.COMPOSITE in image_types
        and prediction.p_ungradable <= MAX_TIGHT_CROP_P_UNGRADABLE
    )
    if is_rectangular and not is_tight_crop:
        return "not a whole fundus photograph: it has no round field"
    return ""


def _is_single_palette(colors: FloatArray) -> bool:
    """Return whether `colors`, (n, RGB), follow from luminance, as a toned grey image's do."""
    luminance = colors.mean(axis=1)
    contrast = float(luminance.std()) + 1e-3
    powers = np.vander(((luminance - luminance.mean()) / contrast).clip(-4, 4), 4)
    residuals = colors - powers @ np.linalg.lstsq(powers, colors)[0]
    chroma_deviation = float(np.sqrt(residuals.var(axis=1).mean()))
    return chroma_deviation < min(MIN_CHROMA_DEVIATION, MIN_RELATIVE_CHROMA_DEVIATION * contrast)


def _is_high_pass_filtered(colors: FloatArray) -> bool:
    """Subtracting the local mean leaves every channel at mid-grey."""
    medians = np.median(colors, axis=0)
    return bool(max(*np.abs(medians - MID_GREY), np.ptp(medians)) <= FILTERED_MEDIAN_TOLERANCE)


def _describe_image_type(image_type: str) -> str:
    return f"{UNSUPPORTED_TYPE_DESCRIPTIONS[image_type]}, which the model cannot judge"
