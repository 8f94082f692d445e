"""The points of one scan that have no counterpart in the other."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from .cloud import Cloud
from .ground import GROUND_THICKNESS_M, GroundModel
from .voxel_cloud import APPROXIMATE_EPSILON, NEIGHBOR_COUNT, VoxelCloud, label_components

_MIN_SEARCH_DISTANCE_M = 1.0
_MIN_CLUSTER_POINT_COUNT = 6
_LINK_EPSILON = 2.0  # of the neighbor search for clustering, where any near neighbor serves
_VOTING_CELL_SIZE_M = 2.0
_SAMPLE_SIZE_FACTOR = 1.2  # the voxel size of the samples, in thresholds
_STRONG_SCORE_FACTOR = 1.5  # a cluster needs two points above this many thresholds

# `DriftField.list_deviations`, in the frame and the direction of one scan.
ShiftHypotheses = Callable[[np.ndarray, float], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class PreparedScan:
    """One date of a registered pair. All but `cloud` is relative to the pair's origin.

    Attributes:
        cloud: The cloud as it was read.
        voxel_cloud: Its downsampled, registered points.
        ground: Its ground model.
        find_sensor_positions: Computes `sensor_positions`.
        list_shift_hypotheses: Given if the registration varies locally.
        range_panoramas: The cache of `visibility.py`.
    """

    cloud: Cloud
    voxel_cloud: VoxelCloud
    ground: GroundModel
    find_sensor_positions: Callable[[], np.ndarray]
    list_shift_hypotheses: ShiftHypotheses | None = None
    range_panoramas: dict[tuple[int, float], np.ndarray] = field(default_factory=dict)

    @cached_property
    def sensor_positions(self) -> np.ndarray:
        """(M, 3) positions of the sensor, or estimates of them if they are unknown."""
        return self.find_sensor_positions()


class UnmatchedPoints:
    """The clusters of points of `source` that are distant from `target`.

    A point is unmatched if its distance exceeds both `threshold_m` and the local point spacing of
    either scan. Unmatched points are downsampled to `samples` for the visibility test.

    Attributes:
        nearest_indices: (M,) nearest point of `target` to each voxel of `source`.
        distance_m: (M,) distance to that point, clipped.
        score: (M,) the distance, scaled down where points are sparse, to compare to `threshold_m`.
        indices: (U,) the unmatched voxels of `source`.
        samples: (S, 3) the downsampled unmatched points.
        sample_indices: (U,) index into `samples` of each of `indices`.
    """

    def __init__(self, source: PreparedScan, target: PreparedScan, threshold_m: float) -> None:
        self.source, self.target, self.threshold_m = source, target, threshold_m
        self._max_distance_m = max(
            _MIN_SEARCH_DISTANCE_M, 3 * threshold_m, 5 * target.voxel_cloud.spacing_m
        )
        distance_m, self.nearest_indices = self._match_points()
        self.distance_m = np.minimum(distance_m, self._max_distance_m)
        if source.list_shift_hypotheses is not None:
            self._match_shifted_points(source.list_shift_hypotheses)
        self.score = self.distance_m.copy()
        self.indices = np.flatnonzero(self.distance_m > threshold_m)
        if len(self.indices):
            points = source.voxel_cloud.points.take(self.indices, axis=0)
            voxel_size_m = _SAMPLE_SIZE_FACTOR * threshold_m
            samples = VoxelCloud(points, np.zeros(3), voxel_size_m)
            tolerance_m = self._compute_tolerance_m(self.indices[samples.source_indices])
            self.score[self.indices] *= threshold_m / tolerance_m[samples.voxel_indices]
            self._cluster_samples(samples, tolerance_m)

    def average_over_clusters(self, values: np.ndarray) -> np.ndarray:
        """Smooth (S,) values of `samples`: half over each cluster, half over its local part.

        A compact object gets one value, and a fence that leaves the other scan gets several.
        """
        cluster_means, part_means = (
            (np.bincount(labels, values) / np.bincount(labels).clip(1))[labels]
            for labels in (self._cluster_labels, self._part_labels)
        )
        return (cluster_means + part_means) / 2

    def _match_points(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (M,) distances and indices of the nearest target points.

        The search is approximate, but exact as to whether a distance exceeds `threshold_m`.
        """
        points, target = self.source.voxel_cloud.points, self.target.voxel_cloud
        factor = 1 + APPROXIMATE_EPSILON
        distance_m, nearest = target.find_nearest(
            points, 1, self._max_distance_m, APPROXIMATE_EPSILON
        )
        rows = np.flatnonzero(
            (distance_m > self.threshold_m) & (distance_m <= factor * self.threshold_m)
        )
        distance_m[rows], nearest[rows] = target.find_nearest(points.take(rows, axis=0))
        return distance_m, nearest

    def _match_shifted_points(self, list_shift_hypotheses: ShiftHypotheses) -> None:
        """Reduce the distances above the threshold to their minimum over the hypotheses."""
        indices = np.flatnonzero(self.distance_m > self.threshold_m)
        points = self.source.voxel_cloud.points.take(indices, axis=0)
        rows, hypotheses_m = list_shift_hypotheses(points, self.threshold_m)
        indices, points = indices[rows], points[rows]
        for shifts_m in hypotheses_m.transpose(1, 0, 2):
            is_tested = np.einsum("ni,ni->n", shifts_m, shifts_m) > (self.threshold_m / 2) ** 2
            is_tested &= self.distance_m[indices] > self.threshold_m
            distance_m, nearest = self.target.voxel_cloud.find_nearest(
                points[is_tested] + shifts_m[is_tested], 1, 3 * self.threshold_m
            )
            is_nearer = distance_m < self.distance_m[indices[is_tested]]
            updated = indices[is_tested][is_nearer]
            self.distance_m[updated] = distance_m[is_nearer]
            self.nearest_indices[updated] = nearest[is_nearer]

    def _compute_tolerance_m(self, indices: np.ndarray) -> np.ndarray:
        """Return the distance that the point spacing of the two scans explains at these voxels."""
        source, target = self.source.voxel_cloud, self.target.voxel_cloud
        source_spacing_m = source.measure_spacing_m(indices, NEIGHBOR_COUNT - 2)
        neighbor_indices, inverse = np.unique(self.nearest_indices[indices], return_inverse=True)
        target_spacing_m = target.measure_spacing_m(neighbor_indices, 4)[inverse]
        # Ignore the target spacing at outliers (above 5 * spacing_m) and at clipped distances.
        is_outlier = target_spacing_m > 5 * target.spacing_m
        target_spacing_m[is_outlier | (self.distance_m[indices] >= self._max_distance_m)] = 0
        spacing_m = np.maximum(source_spacing_m, target_spacing_m)
        return spacing_m.clip(self.threshold_m, 2 * self._max_distance_m)

    def _cluster_samples(self, samples: VoxelCloud, tolerance_m: np.ndarray) -> None:
        """Cluster the samples, and drop the clusters with too few unmatched points."""
        ground, relative_score = self.source.ground, self.score[self.indices] / self.threshold_m
        unmatched_counts, strong_counts = (
            np.bincount(samples.voxel_indices, relative_score > factor)
            for factor in (1, _STRONG_SCORE_FACTOR)
        )
        # Link only samples of one group: ground, or not ground. Matched samples stay isolated.
        is_ground = ground.compute_height_above(samples.points) < GROUND_THICKNESS_M
        groups = np.where(
            unmatched_counts > 0, is_ground & ground.has_ground, -1 - np.arange(len(samples))
        )
        distance_m, neighbors = samples.find_nearest(
            samples.points, NEIGHBOR_COUNT - 1, None, _LINK_EPSILON
        )
        is_near = distance_m < 3 * tolerance_m[:, None]
        labels = label_components(neighbors, is_near & (groups.take(neighbors) == groups[:, None]))

        is_large = np.bincount(labels, unmatched_counts) >= _MIN_CLUSTER_POINT_COUNT
        is_kept = (is_large & (np.bincount(labels, strong_counts) > 1))[labels]
        is_member = is_kept[samples.voxel_indices] & (relative_score > 1)
        self.indices = self.indices[is_member]
        self.sample_indices = (is_kept.cumsum() - 1)[samples.voxel_indices[is_member]]
        self.samples, self._cluster_labels = samples.points[is_kept], labels[is_kept]
        x, y = (np.floor(self.samples[:, :2] / _VOTING_CELL_SIZE_M).astype(np.int64) % 2**16).T
        part_keys = self._cluster_labels.astype(np.int64) << 32 | x << 16 | y
        self._part_labels = np.unique(part_keys, return_inverse=True)[1]
