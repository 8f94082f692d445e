"""The shape change score: unmatched surface that sampling, foliage and occlusion do not explain."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from pykdtree.kdtree import KDTree

from ...clouds.cloud import subsample_rows
from ...clouds.voxel_cloud import VoxelCloud, query_tree, split_by_label
from ..neighborhood import Neighborhood, has_neighbors
from ..shape_features import measure_footprint

# Maps points (N, 3) to the fraction (N,) of a scan's sensor positions that have a clear line of
# sight to them, or to None if the sensor positions are unknown.
type LineOfSightTest = Callable[[np.ndarray], np.ndarray | None]

MIN_POST_HEIGHT_M, BASE_HEIGHT_M = 1.2, 0.6
_POST_CLEARANCE_M = 0.25
_NOISE_M = 0.06
_SPACING_TOLERANCE = 1.3  # in standard deviations of the neighbors
_NEIGHBOR_COUNT = 8
_SEARCH_RADIUS_M = 0.6
_MAX_MAHALANOBIS_DISTANCE = 9.0
_CONTACT_DISTANCE_M = 0.1
_BORDER_DISTANCE_M = 0.2
_CONTEXT_DISTANCE_M = 0.5
_CLUSTER_VOXEL_M, _CLUSTER_LINK_M = 0.06, 0.15
_MIN_OWNED_FRACTION = 0.5  # of an unmatched cluster, for it to be a change of the object
_MAX_PANEL_DEVIATION_M = 0.025
_MAX_UNMATCHED_COUNT = 400  # more are subsampled
_REFERENCE_SPACING_M = 0.08
_THRESHOLD = 2.0  # in points at the reference spacing
_THRESHOLD_DOUBLING_COUNT = 200  # the threshold grows linearly with the object's point count
_MUTUAL_WEIGHT = 0.35
# Each ramp maps its first value to a weight of 0 and its second to 1. Tuned on simulated streets.
_DISTANCE_RAMP = (1.2, 1.7)  # Mahalanobis distance
_SUPPORT_RAMP = (0.2, 0.85)  # fraction of the neighbors that are unmatched too
_FOLIAGE_RAMP = (0.25, 0.46)  # thickness-to-length ratio of the local patch
_LINE_OF_SIGHT_RAMP = (0.6, 1.0)  # fraction of clear lines of sight
_BESIDE_RAMP_M, _ABOVE_RAMP_M, _OVERHANG_RAMP_M = (0.2, 0.4), (0.02, 0.12), (0.3, 1.1)
_MIN_SCAN_LINE_HEIGHT_M, _SCAN_LINE_RAMP_M = 2.5, (0.02, 0.08)  # the height range of six points
_WEED_RAMP = (0.11, 0.46)  # height, as a fraction of the object's up to 2 m


@dataclass(frozen=True, eq=False)
class ObjectPoints:
    """An object's points at one date, compared with the other date.

    Attributes:
        points: (N, 3), in meters from the listed position.
        height_m: (N,), above the ground.
        distance: (N,), the Mahalanobis distance to the other date; above 1 is unmatched.
        touches_neighbor: (N,), whether a point touches another object.
        is_foreign: (N,), whether it belongs to, or borders, a change of another object.
    """

    points: np.ndarray
    height_m: np.ndarray
    distance: np.ndarray
    touches_neighbor: np.ndarray
    is_foreign: np.ndarray

    @classmethod
    def from_neighborhood(
        cls, source: Neighborhood, indices: np.ndarray, target: Neighborhood
    ) -> Self:
        """Compare the points `indices` (N,) of `source` with all elevated points of `target`."""
        points, count = source.points[indices], len(indices)
        context = source.points[np.setdiff1d(source.elevated_indices, indices, assume_unique=True)]
        context = context[has_neighbors(context, points, _CONTEXT_DISTANCE_M)]
        all_points = np.concatenate([points, context])
        distance = compute_mahalanobis_distance(all_points, target.points[target.elevated_indices])
        is_foreign = has_neighbors(points, context[distance[count:] > 1], _BORDER_DISTANCE_M, 3)
        is_foreign |= _find_foreign_clusters(
            all_points, distance > 1, count, source.height_m[indices]
        )
        touches_neighbor = has_neighbors(points, context, _CONTACT_DISTANCE_M, count=3)
        return cls(points, source.height_m[indices], distance[:count], touches_neighbor, is_foreign)

    def __len__(self) -> int:
        return len(self.points)


def score_shape_change(
    objects: Sequence[ObjectPoints], line_of_sight_tests: Sequence[LineOfSightTest]
) -> float:
    """Return the shape change score; above 1 is a change.

    Args:
        objects: The object at both dates; neither is empty.
        line_of_sight_tests: Each date's test.
    """
    top_m = max(points.height_m.max() for points in objects)
    unmatched_totals, visible_total = [], 0.0
    for epoch, source in enumerate(objects):
        points, weights = _weight_unmatched_points(source, top_m)
        unmatched_totals.append(weights.sum())
        if weights.any():
            visibility = _estimate_visibility(points, objects[1 - epoch].points)
            # Ray tracing is slow, and below this total it cannot change the decision.
            if weights.sum() > 0.3 * _THRESHOLD:
                clear_fraction = line_of_sight_tests[1 - epoch](points)
                if clear_fraction is not None:
                    traced = 1.5 * _apply_ramp(clear_fraction, _LINE_OF_SIGHT_RAMP)
                    visibility = np.maximum(0.6 * visibility, traced)
            visible_total += weights @ visibility
    # Occlusion leaves unmatched points at one date; a tilt or a rotation leaves some at both.
    return float(visible_total + _MUTUAL_WEIGHT * min(unmatched_totals)) / _THRESHOLD


def compute_mahalanobis_distance(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the distance (N,) from `points` (N, 3) to `targets` (M, 3), in sampling tolerances.

    The tolerance is an ellipsoid with the covariance of the nearest targets. It is long on a
    sparsely scanned pole and wide on a panel, and narrow across both.
    """
    if not (len(points) and len(targets)):
        return np.full(len(points), _MAX_MAHALANOBIS_DISTANCE)
    distance_m, neighbors = query_tree(KDTree(targets), points, _NEIGHBOR_COUNT, _SEARCH_RADIUS_M)
    is_valid = np.isfinite(distance_m)[..., None]
    count = np.maximum(is_valid.sum(axis=1, keepdims=True), 1)
    offsets = (targets[neighbors] - points[:, None]) * is_valid
    centered = (offsets - offsets.sum(axis=1, keepdims=True) / count) * is_valid
    covariance = _SPACING_TOLERANCE**2 * (centered.mT @ centered / count) + _NOISE_M**2 * np.eye(3)
    squared = ((offsets @ np.linalg.inv(covariance)) * offsets).sum(axis=2)
    return np.sqrt(np.where(is_valid[..., 0], squared, _MAX_MAHALANOBIS_DISTANCE**2).min(axis=1))


def _find_foreign_clusters(
    points: np.ndarray, is_unmatched: np.ndarray, count: int, height_m: np.ndarray
) -> np.ndarray:
    """Return the mask (count,) of the unmatched clusters that are not changes of the object.

    Such a cluster continues into the context, stands on its own foot, or is a person on a seat.
    The first `count` of `points` are the object's, and `height_m` gives their heights.
    """
    is_foreign, unmatched = np.zeros(len(points), bool), np.flatnonzero(is_unmatched)
    if not is_unmatched[:count].any() or is_unmatched[:count].all():
        return is_foreign[:count]
    is_matched = ~is_unmatched[:count]
    is_seat = _is_seat(points[:count][is_matched], height_m[is_matched])
    is_central = np.hypot(*points[:count, :2].T) < _POST_CLEARANCE_M
    base = points[:count][is_matched & is_central & (height_m < BASE_HEIGHT_M)]
    voxels = VoxelCloud(points[unmatched], np.zeros(3), _CLUSTER_VOXEL_M)
    labels = voxels.label_clusters(8, _CLUSTER_LINK_M)[voxels.voxel_indices]
    for cluster in map(unmatched.take, split_by_label(labels)):
        inside = cluster[cluster < count]
        is_foreign[cluster] = (
            len(inside) < _MIN_OWNED_FRACTION * len(cluster)
            or _is_separate_post(points[inside], height_m[inside], base)
            or (is_seat and _is_seated_person(points[inside], height_m[inside]))
        )
    return is_foreign[:count]


def _is_separate_post(points: np.ndarray, height_m: np.ndarray, base: np.ndarray) -> bool:
    """Whether a cluster rises from the ground apart from the object's unchanged `base` points."""
    foot = points[height_m < BASE_HEIGHT_M]
    if min(len(foot), len(base)) < 3 or height_m.max() < MIN_POST_HEIGHT_M:
        return False
    return not has_neighbors(foot, base, _POST_CLEARANCE_M).any()


def _is_seat(points: np.ndarray, height_m: np.ndarray) -> bool:
    width_m, length_m = measure_footprint(points)
    return bool(0.35 < height_m.max() < 1.05 and 0.3 < width_m < 1.1 and length_m > 1.2)


def _is_seated_person(points: np.ndarray, height_m: np.ndarray) -> bool:
    """Whether a cluster has the size of a part of a seated person, and is not a flat panel."""
    if len(points) < 5 or height_m.max() > 1.5 or measure_footprint(points)[1] > 1.1:
        return False
    return bool(np.sqrt(np.linalg.eigvalsh(np.cov(points.T))[0]) > _MAX_PANEL_DEVIATION_M)


def _weight_unmatched_points(source: ObjectPoints, top_m: float) -> tuple[np.ndarray, np.ndarray]:
    """Return a sample (M, 3) of the unmatched points, and their weights (M,) in the score."""
    unmatched = np.flatnonzero((source.distance > _DISTANCE_RAMP[0]) & ~source.is_foreign)
    indices = subsample_rows(unmatched, _MAX_UNMATCHED_COUNT)
    points = source.points[indices]
    if not len(indices) or len(source) < 7:
        return points, np.zeros(len(points))
    distance_m, neighbors = query_tree(KDTree(source.points), points, min(12, len(source)))
    support = ((source.distance[neighbors] > 1) & (distance_m < 0.35))[:, 1:7].mean(axis=1)
    patches = source.points[neighbors] - source.points[neighbors].mean(axis=1, keepdims=True)
    variances = np.linalg.eigvalsh(patches.mT @ patches).clip(1e-12)
    foliage = _apply_ramp(np.sqrt(variances[:, 0] / variances[:, 2]), _FOLIAGE_RAMP)
    # Above the sensor, scan lines are far apart, and the two dates' lines interleave.
    is_high = source.height_m[indices] > _MIN_SCAN_LINE_HEIGHT_M
    thickness = np.where(
        is_high, _apply_ramp(np.ptp(patches[:, :6, 2], axis=1), _SCAN_LINE_RAMP_M), 1
    )
    weights = (
        thickness
        * _apply_ramp(source.distance[indices], _DISTANCE_RAMP)
        * _apply_ramp(support, _SUPPORT_RAMP)
        * _apply_ramp(source.height_m[indices] / min(top_m, 2), _WEED_RAMP)
        * (1 - 0.9 * foliage)
        * (np.minimum(distance_m[:, 4], 0.25) / _REFERENCE_SPACING_M)  # the surface represented
    )
    scale = len(unmatched) / len(indices) / (1 + len(source) / _THRESHOLD_DOUBLING_COUNT)
    return points, weights * scale


def _estimate_visibility(points: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Return the confidence (N,) that the scan which recorded `observed` could see `points`.

    Obstacles occlude an object from the ground up, and it occludes its own far side. A point is
    thus visible above or well beside the observed part, and partly so above an observed point.
    """
    hull = cv2.convexHull(np.ascontiguousarray(observed[:, :2]))
    beside_m = -np.array([cv2.pointPolygonTest(hull, xy, True) for xy in points[:, :2].tolist()])
    above_m = points[:, 2] - observed[:, 2].max()
    dx, dy, dz = map(np.subtract.outer, points.T, subsample_rows(observed, 400).T, strict=True)
    overhang_m = (dz - np.sqrt(dx * dx + dy * dy)).max(axis=1)
    return np.maximum.reduce(
        [
            _apply_ramp(beside_m, _BESIDE_RAMP_M),
            _apply_ramp(above_m, _ABOVE_RAMP_M),
            0.3 * _apply_ramp(overhang_m, _OVERHANG_RAMP_M),
        ]
    )


def _apply_ramp(values: np.ndarray, ramp: tuple[float, float]) -> np.ndarray:
    return ((values - ramp[0]) / (ramp[1] - ramp[0])).clip(0, 1)
