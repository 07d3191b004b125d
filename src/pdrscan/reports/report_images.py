"""The per-image files of `report.html`. Screening workers import this module, so keep it light."""

from collections.abc import Sequence

from pdrscan.core.result import Flag, Result
from pdrscan.core.run_layout import REPORT_IMAGES_DIRECTORY
from pdrscan.imaging.io.encoding import encode_jpeg, encode_png
from pdrscan.reports.overlays import create_thumbnail, render_heat_map, render_outlines_svg
from pdrscan.screening.pipeline import InferenceOutputs

THUMBNAIL_SUFFIX = "jpg"
OUTLINES_SUFFIX = "svg"
HEAT_MAP_SUFFIX = "png"
REGISTRATIONS_FILE = f"{REPORT_IMAGES_DIRECTORY}/registrations.json"
REVISION_FILE = f"{REPORT_IMAGES_DIRECTORY}/revision.js"

FLAGGED_THUMBNAIL_SIZE = 768
THUMBNAIL_SIZE = 384
# An unsupported image may be a document with a name on it, which is illegible at this size.
REDACTED_THUMBNAIL_SIZE = 48


def get_report_image_path(key: str, suffix: str) -> str:
    """Return the path, relative to the run directory, of one report file of the image `key`."""
    return f"{REPORT_IMAGES_DIRECTORY}/{key[:2]}/{key}.{suffix}"


def render_report_images(
    result: Result, inference: InferenceOutputs, lesions: Sequence[str], key: str
) -> dict[str, bytes]:
    """Encode an image's thumbnail and, unless they are empty, its outlines and heat map.

    Args:
        result: The image's result.
        inference: The outputs from which `result` was derived.
        lesions: The model's lesions, which determine the colors.
        key: The name of the files, without a suffix.

    Returns:
        File contents by path relative to the run directory.
    """
    is_scored = result.p_pdr is not None
    is_flagged = result.flag in (Flag.URGENT, Flag.REVIEW)
    size = FLAGGED_THUMBNAIL_SIZE if is_flagged else THUMBNAIL_SIZE
    thumbnail = create_thumbnail(inference.crop, size if is_scored else REDACTED_THUMBNAIL_SIZE)
    contents = {THUMBNAIL_SUFFIX: encode_jpeg(thumbnail)}
    # On an ungradable image, the segmenter responds mostly to blur and shadow.
    if is_scored and result.flag != Flag.UNGRADABLE:
        if inference.findings.masks:
            contents[OUTLINES_SUFFIX] = render_outlines_svg(inference.findings.masks, lesions)
        heat_map = render_heat_map(inference.prediction.probability_maps, lesions)
        if heat_map is not None:
            contents[HEAT_MAP_SUFFIX] = encode_png(heat_map)
    return {get_report_image_path(key, suffix): content for suffix, content in contents.items()}
