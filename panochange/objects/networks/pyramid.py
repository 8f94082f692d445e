"""KPConv's input pyramid: voxel-subsampled points and their neighbor graphs at each scale.

The clouds of a batch are stacked, since their point counts differ.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from pykdtree.kdtree import KDTree
from torch import Tensor

RADIUS_VOXELS = 2.5
SIGMA_VOXELS = 2.0
_CLOUD_SEPARATION_M = 1000.0  # offset between clouds, so that one KD-tree serves a batch


def _build_kernel_points() -> np.ndarray:
    """Return the center and the minimum-energy layout of 14 repelling points on a sphere."""
    azimuths = np.arange(12) * np.pi / 6
    heights = 0.4554 * (-1.0) ** np.arange(12)
    radii = np.sqrt(1 - heights**2)
    rings = np.column_stack([radii * np.cos(azimuths), radii * np.sin(azimuths), heights])
    return np.vstack([(0, 0, 0), (0, 0, 1), (0, 0, -1), rings]) * RADIUS_VOXELS * 2 / 3


KERNEL_POINTS = _build_kernel_points()  # (15, 3), in voxels


@dataclass(frozen=True)
class NeighborGraph:
    """The k input neighbors of each of a convolution's M output points."""

    indices: Tensor  # (M, k); a missing neighbor repeats the nearest
    influence: Tensor  # (M, 15, k): eq. 7 over the number of neighbors; 0 for a missing one


@dataclass(frozen=True)
class PyramidStage:
    """The points at one voxel size."""

    membership: Tensor  # (B, M): 1 where a point belongs to a cloud
    graph: NeighborGraph
    strided_graph: NeighborGraph | None  # for the strided convolution


def build_pyramid(
    clouds: Tensor, voxel_m: float, neighbor_counts: Sequence[int]
) -> tuple[Tensor, list[PyramidStage]]:
    """Return the first stage's colors (M, 3), and the stages from fine to coarse.

    Args:
        clouds: (B, N, 6), positions in meters and colors.
        voxel_m: The first stage's voxel size, which doubles at each stage.
        neighbor_counts: The maximum neighbor count of each stage.
    """
    count, device = len(clouds), clouds.device
    points = clouds.flatten(0, 1).cpu().numpy().astype(np.float64)
    cloud_indices = np.repeat(np.arange(count), clouds.shape[1])
    stages, finer = [], None
    for level, max_neighbors in enumerate(neighbor_counts):
        points, cloud_indices = subsample_voxels(points, cloud_indices, voxel_m * 2**level)
        if level == 0:
            rgb = torch.tensor(points[:, 3:], dtype=torch.float32, device=device)
        xyz = points[:, :3] + np.outer(cloud_indices, (_CLOUD_SEPARATION_M, 0, 0))
        grid = SupportPoints(xyz, voxel_m * 2**level, max_neighbors, device)
        membership = torch.tensor(cloud_indices == np.arange(count)[:, None], device=device).float()
        stages.append(
            PyramidStage(
                membership, grid.build_graph(xyz), finer.build_graph(xyz) if finer else None
            )
        )
        finer = grid
    return rgb, stages


def subsample_voxels(
    points: np.ndarray, cloud_indices: np.ndarray, voxel_m: float
) -> tuple[np.ndarray, np.ndarray]:
    """Average (N, 3 + C) points per voxel and cloud; return the means and their cloud indices."""
    cells = np.floor(points[:, :3] / voxel_m).astype(np.int64)
    parts = np.vstack([cloud_indices, (cells - cells.min(axis=0)).T])
    keys = np.ravel_multi_index(tuple(parts), parts.max(axis=1) + 1)
    _, first, voxels, sizes = np.unique(keys, True, True, True)
    means = np.column_stack([np.bincount(voxels, column) / sizes for column in points.T])
    return means, cloud_indices[first]


class SupportPoints:
    """One stage's points, as the support of convolutions."""

    def __init__(
        self, xyz: np.ndarray, voxel_m: float, max_neighbors: int, device: torch.device
    ) -> None:
        self._xyz, self._voxel_m, self._max_neighbors, self._device = (
            xyz,
            voxel_m,
            max_neighbors,
            device,
        )
        self._tree = KDTree(xyz)

    def build_graph(self, centers: np.ndarray) -> NeighborGraph:
        """Find the neighbors of `centers` (M, 3), each of which must have one in the radius."""
        radius_m = RADIUS_VOXELS * self._voxel_m
        distances, indices = self._tree.query(
            centers, self._max_neighbors, distance_upper_bound=radius_m
        )
        found = np.isfinite(distances)
        indices = np.where(found, indices, indices[:, :1]).astype(np.int64)
        offsets, kernel, weights = (
            torch.tensor(array, dtype=torch.float32, device=self._device)
            for array in (
                (self._xyz.take(indices, axis=0) - centers[:, None]) / self._voxel_m,
                KERNEL_POINTS,
                found / found.sum(axis=1, keepdims=True),
            )
        )
        kernel_distances = torch.cdist(offsets.flatten(0, 1), kernel).view(*indices.shape, -1)
        influence = (1 - kernel_distances / SIGMA_VOXELS).relu_() * weights[..., None]
        return NeighborGraph(torch.from_numpy(indices).to(self._device), influence.mT)
