"""Object proposals from changed points, for `classify` without an object list."""

import numpy as np

from ..clouds.cloud import subsample_rows
from ..clouds.grid import HeightGrid
from ..clouds.ground import GROUND_CELL_SIZE_M, GROUND_THICKNESS_M, GroundModel
from ..clouds.voxel_cloud import VoxelCloud, estimate_median_point, split_by_label
from ..progress import track_progress
from .scene import IndexedScene
from .segmentation import AXIS_SCALE

_VOXEL_M = 0.07
_LINK_DISTANCE_M = 0.2
_MIN_VOXEL_COUNT = 5
_MAX_BOTTOM_HEIGHT_M = 3.5  # a cluster that begins higher is a tree crown or a facade
_BASE_HEIGHT_M = 0.6
_MAX_BASE_OFFSET_M = 0.3  # from a proposal to the nearest point of its cluster's base
_SUPPRESSION_DISTANCE_M = 0.1
_GROUND_SAMPLE_COUNT = 2_000_000


def propose_object_positions(scene: IndexedScene) -> np.ndarray:
    """Return (N, 3) positions in meters, each at the base of a different changed object."""
    xyz, height_m = _find_changed_points(scene)
    if not len(xyz):
        return xyz
    voxels = VoxelCloud(xyz * AXIS_SCALE, estimate_median_point(xyz) * AXIS_SCALE, _VOXEL_M)
    xyz, height_m = xyz[voxels.source_indices], height_m[voxels.source_indices]
    clusters = [
        cluster
        for cluster in split_by_label(voxels.label_clusters(12, _LINK_DISTANCE_M))
        if len(cluster) >= _MIN_VOXEL_COUNT and height_m[cluster].min() < _MAX_BOTTOM_HEIGHT_M
    ]
    # Non-maximum suppression: an object's largest cluster suppresses its other clusters.
    is_suppressed, positions = np.zeros(len(xyz), bool), []
    for cluster in track_progress(sorted(clusters, key=len, reverse=True), "Finding objects"):
        if is_suppressed[cluster].mean() > 0.5:
            continue
        positions.append(_estimate_base_position(xyz[cluster], height_m[cluster]))
        for epoch, indices in enumerate(scene.find_object_indices(positions[-1], cache=True)):
            queries = scene.pair.xyz[epoch][indices] * AXIS_SCALE - voxels.origin
            distance_m, neighbors = voxels.find_nearest(queries, 4, _SUPPRESSION_DISTANCE_M)
            is_suppressed[neighbors[np.isfinite(distance_m)]] = True
    return np.reshape(positions, (-1, 3))


def _find_changed_points(scene: IndexedScene) -> tuple[np.ndarray, np.ndarray]:
    """Return both dates' changed points (N, 3) without the ground, and their heights (N,)."""
    pair = scene.pair
    labels = pair.label_points()
    xyz = np.concatenate([pair.xyz[epoch][labels[epoch].changed] for epoch in (0, 1)])
    samples = np.concatenate([xyz, *(subsample_rows(p, _GROUND_SAMPLE_COUNT) for p in pair.xyz)])
    ground = GroundModel(HeightGrid(samples, GROUND_CELL_SIZE_M, 1), samples)
    height_m = ground.compute_height_above(xyz)
    is_elevated = height_m > (2 * GROUND_THICKNESS_M if ground.has_ground else -1)  # above curbs
    return xyz[is_elevated], height_m[is_elevated]


def _estimate_base_position(xyz: np.ndarray, height_m: np.ndarray) -> np.ndarray:
    """Return the ground position (3,) under the centroid of a cluster's lowest part."""
    base = np.flatnonzero(height_m < height_m.min() + _BASE_HEIGHT_M)
    center = xyz[base, :2].mean(axis=0)
    nearest = base[np.hypot(*(xyz[base, :2] - center).T).argmin()]
    if np.hypot(*(xyz[nearest, :2] - center)) > _MAX_BASE_OFFSET_M:
        center = xyz[nearest, :2]
    return np.r_[center, xyz[nearest, 2] - height_m[nearest]]
