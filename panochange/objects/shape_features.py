"""Geometric features of an object in its context, each computed on first use."""

from functools import cached_property

import cv2
import numpy as np

from ..clouds.cloud import subsample_rows
from ..clouds.ground import GROUND_THICKNESS_M
from ..clouds.voxel_cloud import VoxelCloud, fit_planes
from .neighborhood import HORIZONTAL, has_neighbors

_SAMPLE_COUNT = 200
_PATCH_VOXEL_M, _PATCH_POINT_COUNT = 0.1, 14
_SPACING_NEIGHBOR_COUNT = 9
_MAX_TILT_DEG = 7  # of a normal that counts as horizontal or vertical
_TOP_FRACTION, _HEAD_HEIGHT_M = 0.15, 0.15
_WHEEL_HEIGHT_M, _DOOR_HEIGHT_M, _LAYER_HALF_HEIGHT_M = 0.2, 0.7, 0.08
_ORIGIN = np.zeros(3)


class ShapeContext:
    """The points around an object, ground included.

    Args:
        points: float32 (N, 3), in meters.
        height_m: (N,), above the ground model.
        has_ground: Whether the scan includes the ground.
    """

    def __init__(self, points: np.ndarray, height_m: np.ndarray, has_ground: bool) -> None:
        # Reflections below the road leave pits in the ground model.
        ground_z = subsample_rows(points[:, 2] - height_m, 2000)
        min_ground_z = np.quantile(ground_z, 0.05) - GROUND_THICKNESS_M
        self.points, self.height_m = points, np.minimum(height_m, points[:, 2] - min_ground_z)
        self._has_ground = has_ground

    @cached_property
    def ground(self) -> VoxelCloud | None:
        """The ground points projected onto z = 0, or None if there are too few."""
        points = self.points[self.height_m < GROUND_THICKNESS_M] * HORIZONTAL
        is_usable = self._has_ground and len(points) > _SPACING_NEIGHBOR_COUNT
        return VoxelCloud(points, _ORIGIN) if is_usable else None


class ShapeFeatures:
    """The features of the non-empty subset `indices` (M,) of `context`.

    Attributes:
        bottom_m: The height of the lowest point above the ground.
        top_m: The height of the highest point, without outliers.
        width_m: The short side of the footprint's minimum-area rectangle.
        length_m: Its long side.
    """

    def __init__(self, context: ShapeContext, indices: np.ndarray) -> None:
        self._context = context
        self._points, self._height_m = context.points[indices], context.height_m[indices]
        self.bottom_m = float(self._height_m.min())
        self.top_m = float(np.quantile(self._height_m, 0.995))
        self.width_m, self.length_m = measure_footprint(self._points)

    @cached_property
    def taper(self) -> float:
        """The footprint area of the top 15 % of the height, relative to the whole footprint."""
        top = self._points[self._height_m >= (1 - _TOP_FRACTION) * self.top_m]
        return _measure_hull_area(top) / (_measure_hull_area(self._points) + 1e-3)

    @cached_property
    def head_length_m(self) -> float:
        """The length of the footprint of the top 0.15 m."""
        return measure_footprint(self._points[self._height_m >= self.top_m - _HEAD_HEIGHT_M])[1]

    @cached_property
    def rectilinearity(self) -> float:
        """The fraction of the normals that are horizontal or vertical."""
        elevation_deg = np.degrees(np.arcsin(abs(self._patch_planes[1][:, 2]).clip(max=1)))
        return float(np.mean(np.minimum(elevation_deg, 90 - elevation_deg) < _MAX_TILT_DEG))

    @cached_property
    def scatter(self) -> float:
        """The median thickness-to-width ratio of local patches, which is high in foliage."""
        variances = self._patch_planes[0]
        return float(np.median(np.sqrt(variances[0].clip(0) / variances[1].clip(1e-9))))

    @cached_property
    def sparsity(self) -> float:
        """The point spacing relative to that of the ground beneath; 0 without ground."""
        if (ground := self._context.ground) is None:
            return 0.0
        samples, surface = (
            subsample_rows(self._points, _SAMPLE_COUNT),
            VoxelCloud(self._points, _ORIGIN),
        )
        count = min(_SPACING_NEIGHBOR_COUNT, len(surface))
        spacing_m, ground_spacing_m = (
            np.median(cloud.find_nearest(queries, count)[0].reshape(-1, count)[:, -1])
            for cloud, queries in ((surface, samples), (ground, samples * HORIZONTAL))
        )
        return float(spacing_m / max(ground_spacing_m, 1e-3))

    @cached_property
    def has_clearance(self) -> bool:
        """Whether the footprint is much emptier at wheel than at door height, as under a van."""
        context, footprint = self._context, self._points * HORIZONTAL
        layers = (
            context.points[abs(context.height_m - height_m) < _LAYER_HALF_HEIGHT_M] * HORIZONTAL
            for height_m in (_WHEEL_HEIGHT_M, _DOOR_HEIGHT_M)
        )
        wheel_count, door_count = (has_neighbors(layer, footprint, 0.1).sum() for layer in layers)
        return bool(wheel_count < 0.6 * door_count)

    @cached_property
    def _patch_planes(self) -> tuple[np.ndarray, np.ndarray]:
        """The `fit_planes` result of sampled patches."""
        voxels = VoxelCloud(self._points, _ORIGIN, _PATCH_VOXEL_M)
        samples = subsample_rows(voxels.points, _SAMPLE_COUNT)
        neighbors = voxels.find_nearest(samples, min(_PATCH_POINT_COUNT, len(voxels)))[1]
        return fit_planes(voxels.points.take(neighbors.reshape(len(samples), -1), axis=0))


def measure_footprint(points: np.ndarray) -> tuple[float, float]:
    """Return the width and the length in meters of the minimum-area rectangle of (N, 3) points."""
    sides_m = cv2.minAreaRect(np.ascontiguousarray(points[:, :2], np.float32))[1]
    return min(sides_m), max(sides_m)


def _measure_hull_area(points: np.ndarray) -> float:
    return cv2.contourArea(cv2.convexHull(np.ascontiguousarray(points[:, :2], np.float32)))
