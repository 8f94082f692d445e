"""The neighborhood of one object at both dates: voxelized, registered, with ground heights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pykdtree.kdtree import KDTree

from ..clouds.cloud import Cloud
from ..clouds.ground import GROUND_THICKNESS_M, LocalGroundModel
from ..clouds.registration import register_voxel_clouds
from ..clouds.voxel_cloud import VoxelCloud, query_tree

NEIGHBORHOOD_RADIUS_M = 3.0
HORIZONTAL = np.array([1, 1, 0], np.float32)  # multiplies points to project them onto z = 0
_MAX_OBJECT_HEIGHT_M = 15
_MAX_RESIDUAL_SHIFT_M = 0.3
_ICP_SAMPLE_COUNT = 600
_MIN_ICP_POINT_COUNT = 50
_VALIDATION_RADIUS_M, _VALIDATION_DISTANCE_M = 1.0, 0.15


@dataclass(frozen=True, eq=False)
class Neighborhood:
    """The voxelized points of one date around a listed position.

    Attributes:
        points: float32 (N, 3), in meters from the listed position.
        height_m: (N,), above the ground.
        rgb: uint8 (N, 3), or None.
        intensity: (N,), or None.
        crop_indices: (M,), the cloud's indices of the points before voxelization.
        voxel_indices: (M,), the row of `points` that represents each of them.
    """

    points: np.ndarray
    height_m: np.ndarray
    rgb: np.ndarray | None
    intensity: np.ndarray | None
    crop_indices: np.ndarray
    voxel_indices: np.ndarray

    @property
    def elevated_indices(self) -> np.ndarray:
        """The indices of the points that are not ground."""
        height_m = self.height_m
        return np.flatnonzero((height_m > GROUND_THICKNESS_M) & (height_m < _MAX_OBJECT_HEIGHT_M))

    def to_cloud_indices(self, indices: np.ndarray) -> np.ndarray:
        """Return the cloud's indices of all points in the voxels `indices`."""
        is_selected = np.zeros(len(self.points), bool)
        is_selected[indices] = True
        return self.crop_indices[is_selected[self.voxel_indices]]


type NeighborhoodPair = tuple[Neighborhood, Neighborhood]


def build_neighborhoods(
    clouds: Sequence[Cloud], crops: Sequence[np.ndarray], points: Sequence[np.ndarray]
) -> NeighborhoodPair:
    """Voxelize two crops, remove the shift that remains between them, and model their ground.

    Args:
        clouds: The earlier and the later cloud.
        crops: Indices (M,) into each cloud; either may be empty.
        points: Their registered coordinates (M, 3), in meters from the listed position.
    """
    voxel_clouds = {e: VoxelCloud(points[e], np.zeros(3)) for e in (0, 1) if len(crops[e])}
    shifts = np.zeros((2, 3), np.float32)
    if len(voxel_clouds) == 2:
        shifts[1] = _estimate_residual_shift(voxel_clouds[0], voxel_clouds[1])
    ground = LocalGroundModel(
        [voxels.points + shifts[epoch] for epoch, voxels in voxel_clouds.items()],
        NEIGHBORHOOD_RADIUS_M,
    )
    if shifts.any() and not _improves_center(voxel_clouds[0], voxel_clouds[1], shifts[1], ground):
        shifts[1, :2] = 0

    def build_neighborhood(epoch: int) -> Neighborhood:
        crop, cloud = crops[epoch], clouds[epoch]
        xyz, source_indices, voxel_indices = np.zeros((0, 3), np.float32), crop, crop
        if voxels := voxel_clouds.get(epoch):
            xyz, source_indices = voxels.points + shifts[epoch], crop[voxels.source_indices]
            voxel_indices = voxels.voxel_indices
        rgb, intensity = (
            None if values is None else values.take(source_indices, axis=0)
            for values in (cloud.rgb, cloud.intensity)
        )
        return Neighborhood(
            xyz, ground.compute_height_above(xyz), rgb, intensity, crop, voxel_indices
        )

    return build_neighborhood(0), build_neighborhood(1)


def has_neighbors(
    points: np.ndarray, targets: np.ndarray, radius_m: float, count: int = 1
) -> np.ndarray:
    """Return whether each of `points` (N, 3) has at least `count` `targets` within `radius_m`."""
    if not (len(points) and len(targets)):
        return np.zeros(len(points), bool)
    distance_m = query_tree(KDTree(np.ascontiguousarray(targets)), points, count, radius_m)[0]
    return np.isfinite(distance_m.reshape(len(points), count)[:, -1])


def _estimate_residual_shift(voxels0: VoxelCloud, voxels1: VoxelCloud) -> np.ndarray:
    if min(len(voxels0), len(voxels1)) < _MIN_ICP_POINT_COUNT:
        return np.zeros(3)
    shift_m = register_voxel_clouds(
        voxels0, voxels1, search=False, rotate=False, sample_count=_ICP_SAMPLE_COUNT
    ).offset_m
    return shift_m if np.linalg.norm(shift_m) < _MAX_RESIDUAL_SHIFT_M else np.zeros(3)


def _improves_center(
    voxels0: VoxelCloud, voxels1: VoxelCloud, shift_m: np.ndarray, ground: LocalGroundModel
) -> bool:
    """Whether the horizontal shift reduces the residuals near the listed position.

    ICP can lock onto a car that is parked slightly differently at the two dates.
    """
    points = voxels0.points[np.hypot(*voxels0.points[:, :2].T) < _VALIDATION_RADIUS_M]
    points = points[ground.compute_height_above(points) > GROUND_THICKNESS_M]
    shifted_cost, unshifted_cost = (
        voxels1.find_nearest(points - candidate_m, 1, _VALIDATION_DISTANCE_M)[0]
        .clip(max=_VALIDATION_DISTANCE_M)
        .sum()
        for candidate_m in (shift_m, shift_m * (0, 0, 1))
    )
    return bool(shifted_cost < unshifted_cost)
