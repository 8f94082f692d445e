"""Non-rigid registration: a smooth field of translations that removes trajectory drift."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve

from .grid import HeightGrid
from .voxel_cloud import VoxelCloud

_NODE_SPACING_M = 6.0
_MAX_NODES_PER_SIDE = 1024
# Denser in z, since vertical surfaces alone constrain the horizontal drift.
_SAMPLE_SPACING_M = np.array([0.6, 0.6, 0.3], np.float32)
_SAMPLE_STRIDE = 3
_MAX_SAMPLE_COUNT = 300_000
_NORMAL_NEIGHBOR_COUNT = 18
_MIN_PLANARITY = 0.3
_MIN_SAMPLE_COUNT = 200
# The ICP's maximum residual in each iteration, as fractions of the maximum drift or in meters.
_COARSE_CAPTURE_FRACTIONS = (1.0, 0.8, 0.6, 0.45)
_FINE_CAPTURES_M = (0.18, 0.12, 0.08)
_CONVERGED_UPDATE_M = 0.02  # after a smaller update, only the last iteration follows
# Regularization weights, in units of the weight of one planar sample.
_SMOOTHNESS_WEIGHT = 4.0
_ZERO_PRIOR_WEIGHT = 0.02
_STEP_SCALE_M = 0.04  # a larger difference between adjacent nodes is penalized linearly
_MIN_DRIFT_M = 0.03  # a field whose shifts are all smaller is discarded
_CELL_CORNERS = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])
# The corners of a cell, and those of the 3x3 block of cells around it.
_SURROUNDING_NODES = np.vstack([_CELL_CORNERS, 3 * _CELL_CORNERS - 1])


@dataclass(frozen=True, eq=False)
class DriftField:
    """Translations on a horizontal grid of nodes, interpolated bilinearly.

    Attributes:
        corner: (2,) x and y of node (0, 0).
        spacing_m: The distance between adjacent nodes.
        shifts_m: (rows, columns, 3) float32 translation to add to scan 1 at each node.
    """

    corner: np.ndarray
    spacing_m: float
    shifts_m: np.ndarray

    @property
    def max_shift_m(self) -> float:
        """The length of the largest translation."""
        return float(np.linalg.norm(self.shifts_m, axis=-1).max())

    def interpolate(self, xyz: np.ndarray) -> np.ndarray:
        """Return the (N, 3) translations at (N, 3) points."""
        side = 1 + math.isqrt(len(xyz))  # cv2.remap limits each dimension to 32767
        maps = np.zeros((2, side, side), np.float32)
        for axis, node_count in enumerate(self.shifts_m.shape[:2]):
            coordinates = (xyz[:, axis] - self.corner[axis]) / self.spacing_m
            maps[axis].ravel()[: len(xyz)] = coordinates.clip(0, node_count - 1)
        shifts_m = cv2.remap(self.shifts_m, maps[1], maps[0], cv2.INTER_LINEAR)
        return shifts_m.reshape(-1, 3)[: len(xyz)]

    def list_deviations(self, xyz: np.ndarray, min_step_m: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the other translations that are plausible where the field changes steeply.

        Where separately adjusted tiles or strips adjoin, the drift is discontinuous and the
        interpolated shift fits neither side. One of the surrounding nodes then has the true one.

        Args:
            xyz: (N, 3) points.
            min_step_m: The smallest difference between surrounding nodes that counts as steep.

        Returns:
            The (M,) indices of the points in steep cells, and the (M, 8, 3) shifts of their
            surrounding nodes minus the interpolated shift.
        """
        last_node = np.subtract(self.shifts_m.shape[:2], 1)
        cells = ((xyz[:, :2] - self.corner) / self.spacing_m).clip(0, last_node).astype(np.intp)
        rows = np.flatnonzero(self._steps_m[cells[:, 0], cells[:, 1]] > min_step_m)
        nodes = (cells[rows, None] + _SURROUNDING_NODES).clip(0, last_node)
        shifts_m = self.shifts_m[nodes[..., 0], nodes[..., 1]]
        return rows, shifts_m - self.interpolate(xyz[rows])[:, None]

    @cached_property
    def _steps_m(self) -> np.ndarray:
        """For each cell, the norm of the range of the shifts of its 4x4 surrounding nodes."""
        highest, lowest = (
            reduce(self.shifts_m, (4, 4, 1), origin=(-1, -1, 0), mode="nearest")
            for reduce in (ndimage.maximum_filter, ndimage.minimum_filter)
        )
        return np.linalg.norm(highest - lowest, axis=-1)


def estimate_drift(
    source: VoxelCloud, target: VoxelCloud, rigid_matrix: np.ndarray, max_drift_m: float
) -> DriftField | None:
    """Estimate the drift that remains after rigid registration, by regularized point-to-plane ICP.

    Args:
        source: Scan 0.
        target: Scan 1.
        rigid_matrix: (3, 4) rigid transform from `source.points` to `target.points`.
        max_drift_m: The largest distance at which two surfaces correspond.

    Returns:
        The field in scan 0's world coordinates, or None if the drift is negligible.
    """
    points, normals, weights = _sample_planar_points(source)
    if len(points) < _MIN_SAMPLE_COUNT:
        return None
    grid = HeightGrid(points, _NODE_SPACING_M, 0, _MAX_NODES_PER_SIDE)
    nodes, interpolation = _build_interpolation_matrix(grid, points)
    differences = sparse.block_diag([_build_difference_matrix(grid, nodes)] * 3, "csr")
    jacobian = sparse.hstack([interpolation * normals[:, [axis]] for axis in range(3)], "csr")
    # One least-squares system: the samples, the smoothness of each axis, and the zero prior.
    design = sparse.vstack([jacobian, differences, sparse.eye_array(3 * len(nodes))], "csr")
    transposed, zero_weights = design.T.tocsr(), np.full(3 * len(nodes), _ZERO_PRIOR_WEIGHT)
    rotation, translation = rigid_matrix[:, :3], rigid_matrix[:, 3]
    rigid_points, normals = points @ rotation.T + translation, normals @ rotation.T

    shifts_m = np.zeros((len(nodes), 3))
    captures_m = [*np.multiply(_COARSE_CAPTURE_FRACTIONS, max_drift_m), *_FINE_CAPTURES_M]
    while captures_m:
        capture_m = captures_m.pop(0)
        moved = rigid_points + interpolation @ shifts_m
        residuals_m = compute_plane_residuals(target, moved, normals, capture_m)
        residuals_m = residuals_m.clip(-capture_m, capture_m)
        sample_weights = weights * compute_tukey_weights(residuals_m, capture_m)
        steps_m = differences @ shifts_m.T.ravel()
        step_lengths_m = np.linalg.norm(steps_m.reshape(3, -1), axis=0)
        edge_weights = _SMOOTHNESS_WEIGHT / np.hypot(1, step_lengths_m / _STEP_SCALE_M)
        weighted = transposed.copy()
        weighted.data *= np.r_[sample_weights, np.tile(edge_weights, 3), zero_weights].take(
            weighted.indices
        )
        gradient = weighted @ np.r_[residuals_m, -steps_m, -shifts_m.T.ravel()]
        update_m = spsolve(weighted @ design, gradient).reshape(3, -1).T
        shifts_m += update_m
        if np.abs(update_m).max() < _CONVERGED_UPDATE_M:
            del captures_m[:-1]
    if np.abs(shifts_m).max() < _MIN_DRIFT_M:
        return None

    # A node without samples takes the shift of the nearest node that has some.
    field = np.full((*grid.shape, 3), np.nan, np.float32)
    field.reshape(-1, 3)[nodes] = -shifts_m
    nearest = ndimage.distance_transform_edt(np.isnan(field[..., 0]), None, False, True)
    return DriftField(grid.corner + source.origin[:2], grid.cell_size_m, field[tuple(nearest)])


def compute_plane_residuals(
    target: VoxelCloud, points: np.ndarray, normals: np.ndarray, capture_m: float
) -> np.ndarray:
    """Return the (N,) signed distances along `normals` from (N, 3) `points` to `target`.

    The distance is inf where `target` has no point within `capture_m` plus its point spacing.
    """
    distance_m, nearest = target.find_nearest(points, 1, capture_m + min(1.0, target.spacing_m))
    residuals_m = np.einsum("ni,ni->n", target.points.take(nearest, axis=0) - points, normals)
    return np.where(np.isfinite(distance_m), residuals_m, np.inf)


def compute_tukey_weights(residuals: np.ndarray, cutoff: float) -> np.ndarray:
    """Return Tukey's biweight of residuals that are clipped to plus or minus `cutoff`."""
    return (1 - (residuals / cutoff) ** 2) ** 2


def _sample_planar_points(cloud: VoxelCloud) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return evenly spaced points on planar surfaces, with their normals and weights."""
    points = cloud.points[::_SAMPLE_STRIDE]
    points = points[VoxelCloud(points / _SAMPLE_SPACING_M, np.zeros(3), 1).source_indices]
    points = points[:: 1 + len(points) // _MAX_SAMPLE_COUNT]
    normals, planarity = cloud.estimate_normals(points, _NORMAL_NEIGHBOR_COUNT)
    is_planar = planarity > _MIN_PLANARITY
    return points[is_planar], normals[is_planar].astype(np.float64), planarity[is_planar] ** 2


def _build_interpolation_matrix(
    grid: HeightGrid, points: np.ndarray
) -> tuple[np.ndarray, sparse.csr_array]:
    """Return the flat indices of the K nodes in use, and the (N, K) bilinear weights."""
    coordinates = (points[:, :2] - grid.corner) / grid.cell_size_m
    coordinates = coordinates.clip(0, np.subtract(grid.shape, 1.001))
    corners = coordinates.astype(np.intp)[:, None] + _CELL_CORNERS
    weights = (1 - np.abs(coordinates[:, None] - corners)).prod(axis=2)
    nodes, columns = np.unique(corners @ (grid.shape[1], 1), return_inverse=True)
    row_starts = np.arange(0, weights.size + 1, len(_CELL_CORNERS))
    return nodes, sparse.csr_array((weights.ravel(), columns.ravel(), row_starts))


def _build_difference_matrix(grid: HeightGrid, nodes: np.ndarray) -> sparse.csr_array:
    """Return the (E, K) matrix that takes the difference between each two adjacent `nodes`."""
    identity = sparse.eye_array(len(nodes), format="csr")
    blocks = []
    for stride in (1, grid.shape[1]):
        first = np.flatnonzero(np.isin(nodes + stride, nodes))
        blocks.append(identity[first] - identity[np.searchsorted(nodes, nodes[first] + stride)])
    return sparse.vstack(blocks, "csr")
