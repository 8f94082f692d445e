"""The relative pose of two cameras, from cell matches and the epipolar constraint.

A static point lies in the plane through both camera centers (the epipolar constraint), and it
moves away from the direction of travel (positive parallax, or cheirality). Poses with horizontal
motion are scored on a grid, and the best one is refined in five degrees of freedom.
"""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from ...geometry.camera import Camera, wrap_angle_deg
from ...labels import CLASSES
from ...results.alignment import Alignment
from ..features.encoder import Encoding
from .descriptors import compute_descriptors
from .estimation import (
    convert_rotation_to_alignment,
    fit_coarse_alignment,
    refine_with_optical_flow,
    set_confidence,
    suppress_parallax_motion,
)
from .matching import EGO_VEHICLE_TOP_DEG, MatchingResult, match_cells
from .warping import transform_points

# How much a match on each class is trusted. Clouds and traffic move, and roads look alike.
_CLASS_WEIGHTS = {"sky": 0.0, "ground": 0.3, "vehicle": 0.5, "person": 0.0}
_NEIGHBOR_RADIUS_CELLS = 2.5
_MAX_MATCH_COUNT, _MIN_MATCH_COUNT = 300, 8
_ROTATION_HYPOTHESES, _AZIMUTH_HYPOTHESES = 32, 16
_SEARCH_SIGMA_CELLS, _INLIER_SIGMA_CELLS = 0.7, 0.35
_PARALLAX_SCALE_RAD = math.radians(25)  # of the exponential prior on a point's parallax
_KNOWN_YAW_TOLERANCE_DEG = 10.0
_MIN_PARALLAX_DEG = 0.5  # below this the direction of the translation is noise
# Decision boundaries between true and unrelated pairs, measured by benchmarks/robustness.py.
_MATCHED_SUPPORT = {"panorama": 0.005, "pinhole": 0.0049}


@dataclass(frozen=True, eq=False)
class RelativePose:
    """The pose of t1's camera in t0's camera axes, up to scale.

    Attributes:
        rotation: (3, 3) matrix that maps t1's rays to t0's axes.
        translation: (3,) unit vector toward t1's position.
        inverse_depth: The 90th percentile of the inliers' baseline-to-range ratio.
        parallax_deg: The inliers' median parallax.
        inlier_count: The number of matches that agree with the pose.
        support: The inliers' total weight, divided by the cell count.
        has_baseline: False if both images were taken from one position, so `translation` is noise.
    """

    rotation: np.ndarray
    translation: np.ndarray
    inverse_depth: float = 0.0
    parallax_deg: float = 0.0
    inlier_count: int = 0
    support: float = 0.0
    has_baseline: bool = True

    def invert(self) -> RelativePose:
        """Return the pose of t0's camera in t1's axes."""
        return replace(
            self, rotation=self.rotation.T, translation=-self.translation @ self.rotation
        )

    def transfer_rays(self, rays: np.ndarray, inverse_depth: np.ndarray | float) -> np.ndarray:
        """Return the directions in t1's axes of the points on t0's (..., 3) unit `rays`.

        `inverse_depth` is the baseline divided by each point's range, broadcast against `rays`.
        """
        translation, rotation = (x.astype(rays.dtype) for x in (self.translation, self.rotation))
        return rays @ rotation - inverse_depth * (translation @ rotation)


def estimate_pose_and_alignment(
    encoding0: Encoding, encoding1: Encoding, yaw_deg: float | None = None
) -> tuple[RelativePose, Alignment]:
    """Return the relative pose of two images, and the rotation or homography to warp t1 by.

    Args:
        encoding0: The earlier image.
        encoding1: The later image, on the same grid.
        yaw_deg: The rotation of t1 to the right of t0, if it is known to within 10 degrees.
    """
    descriptors0, descriptors1 = map(compute_descriptors, (encoding0, encoding1))
    camera, (rows, cols) = encoding0.band.camera, descriptors0.shape[:2]
    matching = match_cells(descriptors0, descriptors1, camera, yaw_deg)
    coarse, coarse_log_odds = fit_coarse_alignment(matching, camera, rows, cols)
    pose = _estimate_relative_pose(matching, encoding0, encoding1, (rows, cols), yaw_deg)
    if alignment := refine_with_optical_flow(encoding0, encoding1, coarse):
        pose = replace(pose, has_baseline=False)
    else:
        min_support = _MATCHED_SUPPORT["panorama" if camera.wraps else "pinhole"]
        log_odds = 4 * math.log(max(pose.support, 1e-4) / min_support)
        if log_odds > 0 and (camera.wraps or coarse_log_odds <= 0):
            coarse = _convert_pose_to_alignment(pose, camera)
        elif coarse_log_odds <= 0:
            coarse = Alignment(matching.yaw_deg)
        alignment = suppress_parallax_motion(coarse, matching.rotation_matches, camera)
        alignment = set_confidence(alignment, max(log_odds, coarse_log_odds))
    x, y, z = pose.translation.round(4).tolist()
    has_direction = pose.has_baseline and pose.parallax_deg >= _MIN_PARALLAX_DEG
    return pose, replace(
        alignment,
        translation=(x, y, z) if has_direction else None,
        parallax_deg=round(pose.parallax_deg, 2),
        inlier_count=pose.inlier_count,
    )


def _estimate_relative_pose(
    matching: MatchingResult,
    encoding0: Encoding,
    encoding1: Encoding,
    grid_shape: tuple[int, int],
    yaw_deg: float | None,
) -> RelativePose:
    camera, matches = encoding0.band.camera, matching.matches
    cell_rad = math.radians(camera.span_deg) / grid_shape[1]
    rays0, rays1 = (
        encoding.band.camera.unproject(points[:, 0], points[:, 1], (1, 1)).astype(np.float32)
        for encoding, points in ((encoding0, matches.points0), (encoding1, matches.points1))
    )
    weights = _compute_match_coherence(rays0, rays1, cell_rad) * np.minimum(
        _get_class_weights(encoding0, matches.points0),
        _get_class_weights(encoding1, matches.points1),
    )
    if camera.wraps:
        is_low = np.maximum(rays0[:, 2], rays1[:, 2]) < math.sin(math.radians(EGO_VEHICLE_TOP_DEG))
        weights = weights * np.where(is_low, 0.2, 1)
    prior = Rotation.from_euler("z", -(matching.yaw_deg if yaw_deg is None else yaw_deg), True)
    best = np.argsort(-weights, kind="stable")[:_MAX_MATCH_COUNT]
    best = best[weights[best] > 0.02]
    if len(best) < _MIN_MATCH_COUNT:
        return RelativePose(prior.as_matrix(), np.array([0.0, 1, 0]))
    rays0, rays1, weights = rays0[best], rays1[best], weights[best].astype(np.float32)

    rotations = _list_rotation_hypotheses(rays0, rays1, camera, prior, yaw_deg is not None)
    rotation, translation = _search_pose(rays0, rays1, weights, rotations, cell_rad)
    for sigma_cells in (1.5 * _SEARCH_SIGMA_CELLS, _SEARCH_SIGMA_CELLS, 1.5 * _INLIER_SIGMA_CELLS):
        rotation, translation = _refine_pose(
            rays0, rays1, weights, rotation, translation, sigma_cells * cell_rad
        )

    error, parallax, sine1 = _compute_epipolar_residuals(rays0, rays1 @ rotation.T, translation)
    likelihood = _compute_likelihood(error, parallax, _INLIER_SIGMA_CELLS * cell_rad)
    is_inlier = likelihood > 0.15
    if not is_inlier.any():
        return RelativePose(rotation, translation)
    # Near the epipole parallax is too small to give a depth.
    has_depth = is_inlier & (sine1 >= 0.4 * sine1[is_inlier].max())
    return RelativePose(
        rotation,
        translation,
        max(0.0, float(np.quantile(np.sin(parallax[has_depth]) / (sine1[has_depth] + 1e-6), 0.9))),
        max(0.0, math.degrees(np.median(parallax[is_inlier]))),
        int(is_inlier.sum()),
        float(weights @ likelihood) / math.prod(grid_shape),
    )


def _get_class_weights(encoding: Encoding, points: np.ndarray) -> np.ndarray:
    rows, cols = encoding.valid_share.shape
    x, y = (points * (cols, rows)).astype(int).clip(0, (cols - 1, rows - 1)).T
    return encoding.classes[y, x] @ np.array([_CLASS_WEIGHTS.get(name, 1) for name in CLASSES])


def _compute_match_coherence(rays0: np.ndarray, rays1: np.ndarray, cell_rad: float) -> np.ndarray:
    """Return from 0 to 1 how many other matches are adjacent to each match in both images."""
    min_cosine = math.cos(_NEIGHBOR_RADIUS_CELLS * cell_rad)
    neighbor_counts = (np.minimum(rays0 @ rays0.T, rays1 @ rays1.T) > min_cosine).sum(1) - 1
    return (0.3 + neighbor_counts) / (4.3 + neighbor_counts)


def _list_rotation_hypotheses(
    rays0: np.ndarray, rays1: np.ndarray, camera: Camera, prior: Rotation, is_yaw_known: bool
) -> np.ndarray:
    """Return (N, 3, 3) rotations: `prior`, and those that put one match at infinity."""
    step = max(1, len(rays0) // (2 * _ROTATION_HYPOTHESES))
    rays = np.stack([rays0, rays1])[:, ::step][:, :_ROTATION_HYPOTHESES]
    bearings, elevations = np.arctan2(rays[..., 0], rays[..., 1]), np.arcsin(rays[..., 2])
    yaw_rad = bearings[0] - bearings[1]
    pitch_rad = (elevations[0] - elevations[1]) * (not camera.wraps)  # panoramas are nearly level
    angles = np.stack([-yaw_rad, pitch_rad], 1)
    if is_yaw_known:
        offsets_deg = wrap_angle_deg(np.degrees(yaw_rad + prior.as_rotvec()[2]))
        angles = angles[np.abs(offsets_deg) < _KNOWN_YAW_TOLERANCE_DEG]
    angles = np.vstack([[prior.as_rotvec()[2], 0], angles])
    return Rotation.from_euler("ZX", angles).as_matrix().astype(np.float32)


def _search_pose(
    rays0: np.ndarray,
    rays1: np.ndarray,
    weights: np.ndarray,
    rotations: np.ndarray,
    cell_rad: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the best combination of one of `rotations` and a horizontal translation."""
    azimuths = np.linspace(0, 2 * np.pi, _AZIMUTH_HYPOTHESES, endpoint=False, dtype=np.float32)
    translations = np.stack([np.sin(azimuths), np.cos(azimuths), 0 * azimuths])
    error, parallax, _ = _compute_epipolar_residuals(rays0, rays1 @ rotations.mT, translations)
    likelihood = _compute_likelihood(error, parallax, _SEARCH_SIGMA_CELLS * cell_rad)
    scores = weights @ (likelihood * np.exp(-np.abs(parallax) / _PARALLAX_SCALE_RAD))
    rotation_index, azimuth_index = np.unravel_index(scores.argmax(), scores.shape)
    return rotations[rotation_index].astype(float), translations[:, azimuth_index].astype(float)


def _refine_pose(
    rays0: np.ndarray,
    rays1: np.ndarray,
    weights: np.ndarray,
    rotation: np.ndarray,
    translation: np.ndarray,
    sigma_rad: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Run one round of iteratively reweighted least squares."""

    def apply_update(update: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        moved = translation + update[3:]
        return cv2.Rodrigues(update[:3])[0] @ rotation, moved / np.linalg.norm(moved)

    def compute_residuals(update: np.ndarray) -> np.ndarray:
        new_rotation, new_translation = apply_update(update)
        error, parallax, _ = _compute_epipolar_residuals(
            rays0, rays1 @ new_rotation.T, new_translation
        )
        # The priors resolve the ambiguity between rotation and translation at short baselines.
        terms = scales * np.stack([error, np.minimum(parallax, 0), 0.03 * parallax]) / sigma_rad
        return np.concatenate([terms.ravel(), 0.3 * update[3:], 2 * new_translation[2:]])

    error, parallax, _ = _compute_epipolar_residuals(rays0, rays1 @ rotation.T, translation)
    scales = np.sqrt(weights * _compute_likelihood(error, parallax, sigma_rad))
    return apply_update(least_squares(compute_residuals, np.zeros(6), method="lm", max_nfev=3).x)


def _compute_epipolar_residuals(
    rays0: np.ndarray, rays1: np.ndarray, translation: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the epipolar error and the parallax in radians, and t1's sine to the epipole.

    The rays are (..., N, 3) in t0's axes, and `translation` is (3,) or (3, hypotheses).
    """
    cosine0, cosine1 = ((rays @ translation).clip(-1, 1) for rays in (rays0, rays1))
    sine0, sine1 = np.sqrt(1 - cosine0 * cosine0), np.sqrt(1 - cosine1 * cosine1)
    error = np.cross(rays0, rays1) @ translation / (np.sqrt(sine0 * sine1) + 1e-3)
    return error, np.arccos(cosine1) - np.arccos(cosine0), sine1


def _compute_likelihood(error: np.ndarray, parallax: np.ndarray, sigma_rad: float) -> np.ndarray:
    return np.exp((error * error + np.minimum(parallax, 0) ** 2) / (-2 * sigma_rad**2))


def _convert_pose_to_alignment(pose: RelativePose, camera: Camera) -> Alignment:
    alignment = convert_rotation_to_alignment(pose.rotation)
    if camera.wraps:
        return alignment
    corners = np.array([[0.3, 0.3], [0.7, 0.3], [0.7, 0.7], [0.3, 0.7]], np.float32)
    mapped = np.nan_to_num(transform_points(alignment, camera, corners)).astype(np.float32)
    homography = cv2.getPerspectiveTransform(corners, mapped)
    return replace(alignment, homography=tuple(homography.ravel().round(6).tolist()))
