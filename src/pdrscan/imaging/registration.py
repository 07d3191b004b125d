"""Affine registration of two fundus crops of one eye on their vessels."""

from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from pdrscan.core.arrays import FloatArray, MaskImage, RgbImage
from pdrscan.imaging.geometry import resize_square

# Lengths are in pixels of a crop resized to this size.
REGISTRATION_SIZE = 384
MIN_FOV_INTENSITY = 12
FOV_MARGIN = 7
MAX_VESSEL_WIDTH = 11
CONTRAST_WINDOW = 49
MAX_KEYPOINT_COUNT = 1000
MAX_DESCRIPTOR_DISTANCE_RATIO = 0.9
MAX_REPROJECTION_ERROR = 3.0

MIN_INLIER_COUNT = 12
MAX_SCALE_RATIO = 2.0
MAX_ANISOTROPY = 1.25
MIN_OVERLAP_FRACTION = 0.25
MIN_VESSEL_CORRELATION = 0.35


@dataclass(frozen=True, kw_only=True)
class VesselFeatures:
    """What registration needs of one crop, at `REGISTRATION_SIZE`."""

    vessel_map: NDArray[np.uint8]  # (size, size), higher on vessels
    fov_mask: MaskImage
    keypoints: FloatArray  # (n, 2): x, y
    descriptors: NDArray[np.uint8]  # (n, 32)


@dataclass(frozen=True, kw_only=True)
class Registration:
    """The alignment of a moving crop with a fixed one.

    Attributes:
        matrix: Shape (2, 3). Maps moving (x, y, 1) to fixed (x, y), both as fractions of the
            crop's side.
        correlation: Pearson correlation of the aligned vessel maps where the fields overlap.
        overlap_fraction: The fraction of the fixed field of view that the moving one covers.
    """

    matrix: FloatArray
    correlation: float
    overlap_fraction: float


def extract_vessel_features(crop: RgbImage) -> VesselFeatures:
    """Enhance the vessels of a square fundus `crop`, and detect ORB keypoints on them."""
    image = resize_square(crop, REGISTRATION_SIZE)
    is_in_fov = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) > MIN_FOV_INTENSITY
    margin_kernel = np.ones((2 * FOV_MARGIN + 1,) * 2, np.uint8)
    fov_mask = cv2.erode(is_in_fov * np.uint8(255), margin_kernel, borderValue=(0,))

    green = cv2.GaussianBlur(image[..., 1].astype(np.float32), (0, 0), 1.0)
    vessel_kernel = np.ones((MAX_VESSEL_WIDTH,) * 2, np.uint8)
    response = cv2.copyTo(cv2.morphologyEx(green, cv2.MORPH_BLACKHAT, vessel_kernel), fov_mask)
    # Dividing by the local mean response evens out illumination and haze.
    local_mean = cv2.blur(response, (CONTRAST_WINDOW,) * 2)
    vessel_map = cv2.convertScaleAbs(response / (local_mean + 1), alpha=50)

    detector = cv2.ORB.create(MAX_KEYPOINT_COUNT, nlevels=4, edgeThreshold=16, fastThreshold=10)
    keypoints, descriptors = detector.detectAndCompute(vessel_map, fov_mask)
    return VesselFeatures(
        vessel_map=cast(NDArray[np.uint8], vessel_map),
        fov_mask=cast(MaskImage, fov_mask),
        keypoints=np.array([keypoint.pt for keypoint in keypoints], np.float32),
        descriptors=np.asarray(descriptors if keypoints else [], np.uint8),
    )


def register_vessels(moving: VesselFeatures, fixed: VesselFeatures) -> Registration | None:
    """Align `moving` with `fixed` by RANSAC on matched keypoints, and verify the result.

    Returns:
        The registration, or None if the transform is implausible, the fields barely overlap, or
        the aligned vessels do not correlate, as for two different eyes.
    """
    matrix = _estimate_affine_matrix(moving, fixed)
    if matrix is None or not _is_plausible_transform(matrix):
        return None
    shape = (REGISTRATION_SIZE, REGISTRATION_SIZE)
    warped_fov_mask = cv2.warpAffine(moving.fov_mask, matrix, shape, flags=cv2.INTER_NEAREST)
    is_in_overlap = (warped_fov_mask & fixed.fov_mask) > 0
    overlap_fraction = np.count_nonzero(is_in_overlap) / np.count_nonzero(fixed.fov_mask)
    if overlap_fraction < MIN_OVERLAP_FRACTION:
        return None
    warped_vessel_map = cv2.warpAffine(moving.vessel_map, matrix, shape)
    correlation = np.corrcoef(warped_vessel_map[is_in_overlap], fixed.vessel_map[is_in_overlap])
    if not correlation[0, 1] >= MIN_VESSEL_CORRELATION:  # also rejects NaN
        return None
    # OpenCV puts the origin at the center of the first pixel; the result has it at the corner.
    linear_part = matrix[:, :2]
    translation = (matrix[:, 2] + 0.5 - linear_part @ (0.5, 0.5)) / REGISTRATION_SIZE
    return Registration(
        matrix=np.column_stack([linear_part, translation]),
        correlation=float(correlation[0, 1]),
        overlap_fraction=float(overlap_fraction),
    )


def _estimate_affine_matrix(moving: VesselFeatures, fixed: VesselFeatures) -> FloatArray | None:
    if min(len(moving.keypoints), len(fixed.keypoints)) < MIN_INLIER_COUNT:
        return None
    neighbors = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(moving.descriptors, fixed.descriptors, 2)
    matches = [
        nearest
        for nearest, second_nearest in neighbors
        if nearest.distance < MAX_DESCRIPTOR_DISTANCE_RATIO * second_nearest.distance
    ]
    if len(matches) < MIN_INLIER_COUNT:
        return None
    matrix, is_inlier = cv2.estimateAffine2D(
        moving.keypoints[[match.queryIdx for match in matches]],
        fixed.keypoints[[match.trainIdx for match in matches]],
        ransacReprojThreshold=MAX_REPROJECTION_ERROR,
    )
    if matrix is None or np.count_nonzero(is_inlier) < MIN_INLIER_COUNT:
        return None
    return cast(FloatArray, matrix)


def _is_plausible_transform(matrix: FloatArray) -> bool:
    """Reject reflections, and scale or shear beyond what a change of camera causes."""
    linear_part = matrix[:, :2]
    if not np.isfinite(matrix).all() or np.linalg.det(linear_part) <= 0:
        return False
    max_scale, min_scale = np.linalg.svdvals(linear_part)
    return bool(
        min_scale >= 1 / MAX_SCALE_RATIO
        and max_scale <= min(MAX_SCALE_RATIO, MAX_ANISOTROPY * min_scale)
    )
