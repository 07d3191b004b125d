"""Postprocessing: from probability maps to lesion masks, polygons, area and site."""

from dataclasses import dataclass, field
from typing import cast

import cv2
import numpy as np

from pdrscan.core.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    MaskImage,
    ProbabilityMap,
)
from pdrscan.core.labels import Lesion
from pdrscan.core.result import Polygon
from pdrscan.imaging.geometry import CropGeometry, FundusCrop
from pdrscan.model.prediction import Prediction
from pdrscan.model.spec import ModelSpec, PostprocessingSettings

DISC_POSTPROCESSING = PostprocessingSettings(pixel_threshold=0.5, min_peak=0.5, min_area=0.0008)
MAX_NVD_DISTANCE = 1.5  # disc diameters from its centre: on it, or within one diameter of its rim


@dataclass(frozen=True)
class Regions:
    """The connected components of a thresholded map. Component 0 is the background."""

    labels: IntArray  # (size, size): the component of each pixel
    areas: FloatArray  # fraction of the crop
    peaks: FloatArray

    def select_regions(self, settings: PostprocessingSettings) -> BoolArray:
        """Return, per component, whether it has the minimum peak and area of `settings`."""
        return (self.peaks >= settings.min_peak) & (self.areas >= settings.min_area)


@dataclass(frozen=True)
class OpticDisc:
    center: FloatArray  # (x, y) on the crop
    diameter: float


@dataclass(frozen=True)
class Findings:
    masks: dict[str, MaskImage] = field(default_factory=dict)  # on the crop, if not empty
    disc: OpticDisc | None = None
    nv_area: float = 0.0  # percent of the field of view
    nv_site: str = ""


def find_regions(probabilities: ProbabilityMap, fov_mask: MaskImage, threshold: float) -> Regions:
    """Return the components of `probabilities` above `threshold`, at the size of `fov_mask`."""
    upsampled = cv2.copyTo(cv2.resize(probabilities, fov_mask.shape), fov_mask)
    is_foreground = upsampled > threshold
    count, labels = cv2.connectedComponents(is_foreground.view(np.uint8))
    foreground_labels = labels[is_foreground].astype(np.intp)
    peaks = np.full(count, -1, np.float32)
    np.maximum.at(peaks, foreground_labels, upsampled[is_foreground])
    areas = np.bincount(foreground_labels, minlength=count) / fov_mask.size
    return Regions(cast(IntArray, labels), areas, peaks)


def find_lesions(prediction: Prediction, crop: FundusCrop, spec: ModelSpec) -> Findings:
    """Return the lesions and the optic disc in the maps of `prediction`, if it has maps."""
    maps, masks = prediction.probability_maps, {}
    for lesion in spec.lesions if maps else ():
        settings = spec.postprocessing.get(lesion, PostprocessingSettings())
        if maps[lesion].max() >= max(settings.min_peak, settings.pixel_threshold):
            regions = find_regions(maps[lesion], crop.fov_mask, settings.pixel_threshold)
            if (is_selected := regions.select_regions(settings)).any():
                masks[lesion] = (is_selected * np.uint8(255)).take(regions.labels)
    disc = _find_disc(maps[Lesion.DISC], len(crop.fov_mask)) if Lesion.DISC in maps else None
    if Lesion.NV not in masks:
        return Findings(masks, disc)
    nv_area = 100 * cv2.countNonZero(masks[Lesion.NV]) / cv2.countNonZero(crop.fov_mask)
    return Findings(masks, disc, nv_area, _classify_site(masks[Lesion.NV], disc) if disc else "")


def find_contours(mask: MaskImage) -> list[FloatArray]:
    """Return polygons of (x, y) along the pixel edges of `mask`, the largest first."""
    # Contours run through pixel centres; at double size they lie a quarter pixel from the edge.
    doubled = cv2.resize(mask, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    contours, _ = cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    contours = sorted(contours, key=cv2.contourArea, reverse=True)
    simplified = (cv2.approxPolyDP(contour, 1.2, closed=True) for contour in contours)
    return [np.asarray((points[:, 0] - 0.5) / 2) for points in simplified if len(points) >= 3]


def extract_polygons(mask: MaskImage, geometry: CropGeometry) -> list[Polygon]:
    """Return the contours of the crop's `mask` in the coordinates of the original image."""
    limits = (geometry.width - 1, geometry.height - 1)
    polygons = (geometry.to_image_coordinates(points, len(mask)) for points in find_contours(mask))
    return [[(x, y) for x, y in points.clip(0, limits).round(1).tolist()] for points in polygons]


def _find_disc(probabilities: ProbabilityMap, crop_size: int) -> OpticDisc | None:
    whole_map = np.ones(probabilities.shape, np.uint8)
    regions = find_regions(probabilities, whole_map, DISC_POSTPROCESSING.pixel_threshold)
    if not (is_selected := regions.select_regions(DISC_POSTPROCESSING)).any():
        return None
    best_label = np.argmax(is_selected * regions.areas * regions.peaks)
    map_center = np.argwhere(regions.labels == best_label).mean(axis=0)[::-1]
    diameter = crop_size * float(np.sqrt(4 * regions.areas[best_label] / np.pi))
    return OpticDisc((map_center + 0.5) * crop_size / len(probabilities) - 0.5, diameter)


def _classify_site(nv_mask: MaskImage, disc: OpticDisc) -> str:
    """A region that reaches within MAX_NVD_DISTANCE of the disc counts wholly as NVD."""
    contours, _ = cv2.findContours(nv_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    distances = (-cv2.pointPolygonTest(c, disc.center.tolist(), True) for c in contours)
    sites = {"disc" if d <= MAX_NVD_DISTANCE * disc.diameter else "elsewhere" for d in distances}
    return sites.pop() if len(sites) == 1 else "both"
