"""Estimation of the rotation or homography that warps t1 onto t0.

Cell matches give a coarse estimate. If both images were taken from one position, optical flow
refines it. Otherwise the components that parallax could explain are set to zero.
"""

import math
from dataclasses import replace

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from ...geometry.camera import Camera, wrap_angle_deg
from ...geometry.pose import build_rotation_matrix, compute_euler_angles
from ...geometry.raster import resize_image
from ...results.alignment import Alignment
from ..features.encoder import Encoding
from .descriptors import compute_descriptors
from .matching import Matches, MatchingResult, match_cells
from .warping import transform_points, warp_image

_YAW_TOLERANCE_DEG = (3.0, 10.0)  # the range of the dead zone, which grows with parallax
_HOMOGRAPHY_TOLERANCE = 0.09  # the dead zone of a pinhole image, as a share of its side
_FLOW_WIDTH = 512
_MIN_FLOW_INLIER_SHARE = 0.6
_MIN_MATCH_COUNT = 12
# Decision boundaries between true and unrelated pairs, measured by benchmarks/robustness.py.
_MATCHED_YAW_SUPPORT = -9.7
_MATCHED_INLIER_SHARE = 0.08  # of a pinhole image's cells


def estimate_alignment(encoding0: Encoding, encoding1: Encoding) -> Alignment:
    """Return the rotation between two panoramas, or the homography between two other images.

    Args:
        encoding0: The earlier image.
        encoding1: The later image, on the same grid.
    """
    descriptors0, descriptors1 = map(compute_descriptors, (encoding0, encoding1))
    camera, (rows, cols) = encoding0.band.camera, descriptors0.shape[:2]
    matching = match_cells(descriptors0, descriptors1, camera)
    coarse, log_odds = fit_coarse_alignment(matching, camera, rows, cols)
    if exact := refine_with_optical_flow(encoding0, encoding1, coarse):
        return exact
    if log_odds <= 0:  # the matches are random, so only the voted yaw is used
        coarse = Alignment(matching.yaw_deg)
    return set_confidence(
        suppress_parallax_motion(coarse, matching.rotation_matches, camera), log_odds
    )


def set_confidence(alignment: Alignment, log_odds: float) -> Alignment:
    """Return `alignment` with the confidence for these `log_odds` of showing one location."""
    confidence = round((1 + math.tanh(log_odds / 2)) / 2, 3)
    return replace(alignment, confidence=confidence, matched=bool(log_odds > 0))


def fit_coarse_alignment(
    matching: MatchingResult, camera: Camera, rows: int, cols: int
) -> tuple[Alignment, float]:
    """Fit a rotation or homography to the matches on a (rows, cols) grid.

    Returns:
        The alignment, and the log-odds that both images show one location.
    """
    matches = matching.rotation_matches
    alignment, inlier_share = _fit_transform(
        matches.points0, matches.points1, camera, Alignment(matching.yaw_deg), 1 / cols
    )
    cell_share = (inlier_share * len(matches.points0) + 1) / (rows * cols)
    if camera.wraps:
        support = matching.yaw_support + 4 * math.log(cell_share)
        return alignment, (support - _MATCHED_YAW_SUPPORT) / 2
    return alignment, 3 * math.log(cell_share / _MATCHED_INLIER_SHARE)


def refine_with_optical_flow(
    encoding0: Encoding, encoding1: Encoding, coarse: Alignment
) -> Alignment | None:
    """Refine `coarse` to subpixel accuracy, or return None if the images have parallax."""
    camera, (height, width) = encoding0.band.camera, encoding0.band.valid.shape
    scale = min(1, _FLOW_WIDTH / width)
    size = np.array([round(width * scale), max(16, round(height * scale))])
    gray0, gray1 = (_normalize_contrast(e.band.rgb, size) for e in (encoding0, encoding1))
    gray1 = warp_image(gray1, coarse, camera, subpixel=True)
    corners = cv2.goodFeaturesToTrack(gray0, 120, 0.05, 10)
    if corners is None:
        return None
    tracked, _, _ = cv2.calcOpticalFlowPyrLK(
        gray0, gray1, corners, corners.copy(), winSize=(15, 15), maxLevel=2
    )
    points0, points1 = ((points[:, 0] + 0.5) / size for points in (corners, tracked))
    points1 = transform_points(coarse, camera, points1)
    exact, inlier_share = _fit_transform(points0, points1, camera, coarse, 0.6 / size[0])
    if inlier_share < _MIN_FLOW_INLIER_SHARE:
        return None
    if np.abs(transform_points(exact, camera, points0) - points0).max() * size[0] < 0.4:
        return Alignment()
    is_level = math.hypot(exact.pitch_deg, exact.roll_deg) < 0.2 and not exact.homography
    return Alignment(exact.yaw_deg) if is_level else exact


def suppress_parallax_motion(coarse: Alignment, matches: Matches, camera: Camera) -> Alignment:
    """Zero the components of `coarse` that are within the scatter of `matches` due to parallax."""
    if coarse.homography:
        corners = np.array([[0.2, 0.2], [0.8, 0.2], [0.8, 0.8], [0.2, 0.8]])
        shift = np.linalg.norm(transform_points(coarse, camera, corners) - corners, axis=1).mean()
        return coarse if shift > _HOMOGRAPHY_TOLERANCE else Alignment()
    residuals_deg = [
        abs(wrap_angle_deg(360 * dx - coarse.yaw_deg))
        for dx in (matches.points0 - matches.points1)[:, 0]
    ]
    tolerance_deg = np.clip(2 * np.median(residuals_deg or [0]), *_YAW_TOLERANCE_DEG)
    has_yaw = abs(coarse.yaw_deg) > tolerance_deg
    yaw_deg = round(wrap_angle_deg(coarse.yaw_deg), 2) if has_yaw else 0.0
    tilt_deg = math.hypot(coarse.pitch_deg, coarse.roll_deg)
    if tilt_deg > max(_YAW_TOLERANCE_DEG[0], 0.6 * tolerance_deg):
        return replace(coarse, yaw_deg=yaw_deg)
    return Alignment(yaw_deg)


def convert_rotation_to_alignment(rotation: np.ndarray) -> Alignment:
    """Return the alignment for a (3, 3) matrix that maps t1's rays to t0's frame."""
    yaw_deg, pitch_deg, roll_deg = (round(a, 2) + 0.0 for a in compute_euler_angles(rotation))
    return Alignment(yaw_deg, pitch_deg, roll_deg)


def _fit_transform(
    points0: np.ndarray, points1: np.ndarray, camera: Camera, initial: Alignment, tolerance: float
) -> tuple[Alignment, float]:
    """Fit to (N, 2) matches; also return the share within `tolerance` times the width."""
    if len(points0) < _MIN_MATCH_COUNT:
        return initial, 0.0
    if camera.wraps:
        rays0, rays1 = (camera.unproject(p[:, 0], p[:, 1], (1, 1)) for p in (points0, points1))
        return _fit_rotation(rays0, rays1, initial, tolerance * 2 * math.pi)
    matrix, inliers = cv2.findHomography(points0, points1, cv2.RANSAC, tolerance)
    if matrix is None or not _is_plausible_homography(matrix):
        return initial, 0.0
    x, y = cv2.perspectiveTransform(np.full((1, 1, 2), 0.5), np.linalg.inv(matrix))[0, 0]
    yaw_deg, pitch_deg = (round(float(a), 2) for a in camera.compute_angles(x, y, (1, 1)))
    homography = tuple(matrix.ravel().round(6).tolist())
    return Alignment(yaw_deg, pitch_deg, homography=homography), float(inliers.mean())


def _fit_rotation(
    rays0: np.ndarray, rays1: np.ndarray, initial: Alignment, tolerance_rad: float
) -> tuple[Alignment, float]:
    """Run the Kabsch algorithm with iteratively reweighted Geman-McClure weights."""
    rotation = build_rotation_matrix(initial.yaw_deg, initial.pitch_deg, initial.roll_deg)
    for scale in (4, 3, 2, 1.5, 1, 1):
        errors = np.linalg.norm(rays0 - rays1 @ rotation.T, axis=1)
        weights = 1 / (1 + (errors / (scale * tolerance_rad)) ** 2) ** 2
        rotation = Rotation.align_vectors(rays0, rays1, weights)[0].as_matrix()
    return convert_rotation_to_alignment(rotation), float((errors < tolerance_rad).mean())


def _is_plausible_homography(matrix: np.ndarray) -> bool:
    """Return whether the image stays convex, and its area changes by less than a factor of 4."""
    square = np.array([[[0, 0], [1, 0], [1, 1], [0, 1]]], np.float32)
    corners = cv2.perspectiveTransform(square, matrix)[0]
    return cv2.isContourConvex(corners) and 0.25 < cv2.contourArea(corners, oriented=True) < 4


def _normalize_contrast(rgb: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Return uint8 local contrast at `size` (width, height), which is robust to exposure."""
    gray = resize_image(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), (size[1], size[0]))
    detail = gray - cv2.blur(gray.astype(np.float32), (9, 9))
    return (128 + 50 * detail / (cv2.blur(np.abs(detail), (15, 15)) + 3)).clip(0, 255).astype("u1")
