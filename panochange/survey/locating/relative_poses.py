"""The relative pose of two frames, from SIFT matches and COLMAP's five-point solver."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ...geometry.camera import Camera
from ...geometry.raster import resize_image, resize_nearest
from ...geometry.triangulation import compute_ray_depths
from ...labels import ALL_CLASSES, TRANSIENT_CLASSES

_PANORAMA_WIDTH_PX = 1024
_PERSPECTIVE_WIDTH_PX = 640
# Below are the capture vehicle's pixels, and above, a panorama is too distorted for SIFT.
_PANORAMA_ELEVATIONS_DEG = (45.0, -30.0)
_MAX_KEYPOINT_COUNT = 1200
_SIFT_CONTRAST_THRESHOLD = 0.02
_MAX_DISTANCE_RATIO = 0.85  # Lowe's ratio test
_MAX_ERROR_PX = 1.2
_MIN_INLIER_COUNT = 18
_RANSAC_TRIALS = (50, 1500)
_MIN_PARALLAX_DEG = 2.0  # of a match whose depth is used
_MAX_STATIONARY_PARALLAX_PX = 1.0
_MIN_GROUND_POINT_COUNT = 5
_MAX_GROUND_ELEVATION_DEG = -8.0
_EXCLUDED_CLASS_INDICES = [ALL_CLASSES.index(name) for name in ("sky", *TRANSIENT_CLASSES)]


@dataclass(frozen=True, eq=False)
class Keypoints:
    """The local features of one frame.

    Attributes:
        rays: (N, 3) unit vectors in camera axes.
        descriptors: (N, 128) uint8 SIFT descriptors.
        is_ground: (N,) whether each lies on the ground near the camera.
        pixel_angle_rad: The angle that one pixel subtends.
    """

    rays: np.ndarray
    descriptors: np.ndarray
    is_ground: np.ndarray
    pixel_angle_rad: float


@dataclass(frozen=True, eq=False)
class RelativePose:
    """The second camera in the first camera's axes. Lengths are in units of the baseline.

    Attributes:
        rotation: (3, 3), from the second camera's axes to the first's.
        direction: (3,) the second camera's position: a unit vector, or zero if it did not move.
        inlier_count: The number of matches that agree with the pose.
        keypoint_indices: (2, M) the keypoints, in each frame, of the triangulated matches.
        depths: (2, M) their distances from each camera.
        camera_height: The first camera's height above the ground, or None if unknown.
    """

    rotation: np.ndarray
    direction: np.ndarray
    inlier_count: int
    keypoint_indices: np.ndarray
    depths: np.ndarray
    camera_height: float | None = None


def reduce_image(rgb: np.ndarray, camera: Camera) -> np.ndarray:
    """Return a uint8 (H, W, 3) image at no more than the resolution that matching needs."""
    max_width = _PERSPECTIVE_WIDTH_PX if camera.projection == "perspective" else _PANORAMA_WIDTH_PX
    width = min(rgb.shape[1], max_width)
    return resize_image(rgb, (max(1, round(rgb.shape[0] * width / rgb.shape[1])), width))


def detect_keypoints(rgb: np.ndarray, camera: Camera, classes: np.ndarray | None) -> Keypoints:
    """Return the SIFT features of a frame's static scene.

    Args:
        rgb: The uint8 (H, W, 3) image, from `reduce_image`.
        camera: Its camera.
        classes: (h, w) indices into `ALL_CLASSES` over the whole image, or None.
    """
    gray = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    shape, width, is_perspective = gray.shape, gray.shape[1], camera.projection == "perspective"
    _, elevations_deg = camera.compute_angles(width / 2, np.arange(shape[0]) + 0.5, shape)
    top_deg, bottom_deg = (90, -90) if is_perspective else _PANORAMA_ELEVATIONS_DEG
    rows = slice((elevations_deg > top_deg).sum(), (elevations_deg >= bottom_deg).sum())
    mask = np.ones(shape, bool)
    if classes is not None:
        mask = resize_nearest(~np.isin(classes, _EXCLUDED_CLASS_INDICES), shape)
    points: Sequence[cv2.KeyPoint] = []
    descriptors: np.ndarray | None = None
    if mask[rows].any():
        sift = cv2.SIFT.create(_MAX_KEYPOINT_COUNT, contrastThreshold=_SIFT_CONTRAST_THRESHOLD)
        points, descriptors = sift.detectAndCompute(gray[rows], mask[rows].astype(np.uint8))
    x, y = np.array([point.pt for point in points]).reshape(-1, 2).T + 0.5
    y += rows.start
    rays = camera.unproject(x, y, shape)
    is_ground = rays[:, 2] < math.sin(math.radians(_MAX_GROUND_ELEVATION_DEG))
    if classes is None:
        is_ground[:] = False
    else:
        point_classes = resize_nearest(classes, shape)[y.astype(int), x.astype(int)]
        is_ground &= point_classes == ALL_CLASSES.index("ground")
    descriptors = np.zeros((0, 128)) if descriptors is None else descriptors
    pixel_angle_rad = math.radians(camera.span_deg) / width
    return Keypoints(rays, descriptors.astype(np.uint8), is_ground, pixel_angle_rad)


def estimate_relative_pose(first: Keypoints, second: Keypoints) -> RelativePose | None:
    """Return the pose of `second` relative to `first`, or None if too few matches agree."""
    import pycolmap

    indices = _match_descriptors(first.descriptors, second.descriptors)
    if indices.shape[1] < _MIN_INLIER_COUNT:
        return None
    rays0, rays1 = first.rays[indices[0]], second.rays[indices[1]]
    pixel_angle_rad = max(first.pixel_angle_rad, second.pixel_angle_rad)
    if stationary := _fit_pure_rotation(rays0, rays1, pixel_angle_rad):
        return stationary
    options = pycolmap.RANSACOptions(max_error=_MAX_ERROR_PX * pixel_angle_rad, random_seed=0)
    options.min_num_trials, options.max_num_trials = _RANSAC_TRIALS
    estimate = pycolmap.estimate_relative_pose(rays1, rays0, options)
    if estimate is None or estimate["num_inliers"] < _MIN_INLIER_COUNT:
        return None
    is_inlier = np.asarray(estimate["inlier_mask"], bool)
    refined = pycolmap.refine_relative_pose(estimate["cam2_from_cam1"], rays1, rays0, is_inlier)
    transform = (refined or estimate)["cam2_from_cam1"]
    rotation = transform.rotation.matrix()
    direction = transform.translation / np.linalg.norm(transform.translation)
    rays1 = rays1 @ rotation.T
    depths = compute_ray_depths(rays0, rays1, direction)
    has_parallax = np.vecdot(rays0, rays1) < math.cos(math.radians(_MIN_PARALLAX_DEG))
    is_triangulated = is_inlier & has_parallax & (depths > 0).all(axis=0)
    heights = -(depths[0] * rays0[:, 2])[is_triangulated & first.is_ground[indices[0]]]
    return RelativePose(
        rotation,
        direction,
        int(is_inlier.sum()),
        indices[:, is_triangulated],
        depths[:, is_triangulated],
        float(np.median(heights)) if len(heights) >= _MIN_GROUND_POINT_COUNT else None,
    )


def _match_descriptors(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (2, M) indices of mutual nearest RootSIFT neighbors that pass the ratio test."""
    if min(len(first), len(second)) < 2:
        return np.zeros((2, 0), int)
    first, second = (
        np.sqrt(sift / np.maximum(1, sift.sum(axis=1, keepdims=True)), dtype=np.float32)
        for sift in (first, second)
    )
    similarity = first @ second.T
    rows, nearest = np.arange(len(first)), similarity.argmax(axis=1)
    best = similarity[rows, nearest]
    is_mutual = best >= similarity.max(axis=0)[nearest]
    similarity[rows, nearest] = 0
    is_distinct = 1 - best < _MAX_DISTANCE_RATIO**2 * (1 - similarity.max(axis=1))
    return np.array([rows, nearest])[:, is_mutual & is_distinct]


def _fit_pure_rotation(
    rays0: np.ndarray, rays1: np.ndarray, pixel_angle_rad: float
) -> RelativePose | None:
    """Return a pose without a baseline, if a rotation explains most of the matches."""
    from scipy.spatial.transform import Rotation

    weights = np.ones(len(rays0))
    for scale_px in (30, 10, 3, 1, 1):
        rotation = Rotation.align_vectors(rays0, rays1, weights)[0].as_matrix()
        errors_px = np.linalg.norm(rays0 - rays1 @ rotation.T, axis=1) / pixel_angle_rad
        weights = 1 / (1 + (errors_px / scale_px) ** 2)
    if np.quantile(errors_px, 0.7) > _MAX_STATIONARY_PARALLAX_PX:
        return None
    return RelativePose(rotation, np.zeros(3), len(rays0), np.zeros((2, 0), int), np.zeros((2, 0)))
