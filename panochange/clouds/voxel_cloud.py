"""Voxel downsampling, k-nearest-neighbor search, normals and clustering."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np
from pykdtree.kdtree import KDTree
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from .cloud import subsample_rows

DEFAULT_VOXEL_SIZE_M = 0.04
NEIGHBOR_COUNT = 8
APPROXIMATE_EPSILON = 0.5  # see `query_tree`
_DENSITY_VOXEL_SIZE_M = 0.25
_LEAF_SIZE = 24
_KEY_BITS = (23, 23, 17)  # of the x, y and z cell indices in a voxel's int64 sort key


class VoxelCloud:
    """The first point of each occupied voxel, with a KD-tree that is built on first use.

    Downsampling equalizes the point density and bounds the cost by the scanned area.

    Args:
        xyz: (N, 3) coordinates in meters.
        origin: (3,) position that is subtracted before the conversion to float32.
        voxel_size_m: The edge length of a voxel.

    Attributes:
        points: (M, 3) float32 coordinates relative to `origin`, ordered by x.
        source_indices: (M,) index into `xyz` of each of `points`.
        voxel_indices: (N,) index into `points` of each of `xyz`.
    """

    def __init__(
        self, xyz: np.ndarray, origin: np.ndarray, voxel_size_m: float = DEFAULT_VOXEL_SIZE_M
    ) -> None:
        self.source_indices, self.voxel_indices = _voxelize(xyz, origin, voxel_size_m)
        self.origin = origin
        self.points = _subtract_origin(xyz.take(self.source_indices, axis=0), origin)

    def __len__(self) -> int:
        return len(self.points)

    def transform(self, function: Callable[[np.ndarray], np.ndarray], origin: np.ndarray) -> Self:
        """Return a copy, relative to `origin`, with `function` applied to its world coordinates."""
        moved = copy.copy(self)
        for name in ("tree", "spacing_m", "_radius_cache"):
            vars(moved).pop(name, None)
        moved.origin = origin
        moved.points = _subtract_origin(function(self.points + self.origin), origin)
        return moved

    def find_nearest(
        self,
        points: np.ndarray,
        k: int = 1,
        max_distance_m: float | None = None,
        epsilon: float = 0.0,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances and indices of the k nearest neighbors, as `query_tree` does."""
        return query_tree(self.tree, points, k, max_distance_m, epsilon)

    def find_in_square(self, center: np.ndarray, radius_m: float) -> np.ndarray:
        """Return the indices of `points` within `radius_m` of `center` in both x and y.

        After `transform`, the limits in x are only accurate to the variation of the shift.
        """
        x, y = center[:2].tolist()
        start, stop = np.searchsorted(
            self.points[:, 0], np.array([x - radius_m, x + radius_m], np.float32)
        )
        return start + np.flatnonzero(np.abs(self.points[start:stop, 1] - y) < radius_m)

    def estimate_normals(
        self, points: np.ndarray, k: int = 12, epsilon: float = APPROXIMATE_EPSILON
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (N, 3) unit normals and (N,) planarities from 0 to 1, by PCA of k neighbors."""
        patches = self.points.take(self.find_nearest(points, k, None, epsilon)[1], axis=0)
        (smallest, middle, largest), normals = fit_planes(patches)
        planarity = 1 - (smallest + 0.01 * largest + 1e-9) / (middle + 1e-9)
        return normals, planarity.clip(0, 1)

    def label_clusters(self, k: int, max_distance_m: float) -> np.ndarray:
        """Return (M,) connected components of the k-NN graph, with edges up to `max_distance_m`."""
        distance_m, neighbor_indices = self.find_nearest(self.points, k, max_distance_m)
        return label_components(neighbor_indices, np.isfinite(distance_m))

    @cached_property
    def tree(self) -> KDTree:
        """The KD-tree of `points`."""
        return KDTree(self.points, _LEAF_SIZE)

    @cached_property
    def spacing_m(self) -> float:
        """The median distance from a point to its fourth neighbor."""
        spacing_m = np.median(self.find_nearest(subsample_rows(self.points, 300), 5)[0][:, -1])
        return float(np.nan_to_num(spacing_m, posinf=0))

    def measure_spacing_m(self, indices: np.ndarray, rank: int) -> np.ndarray:
        """Return the approximate distance from each of `points[indices]` to neighbor `rank`."""
        points = self.points.take(indices, axis=0)
        return self.find_nearest(points, rank + 1, None, APPROXIMATE_EPSILON)[0][:, -1]

    def compute_neighbor_radii_m(self, indices: np.ndarray) -> np.ndarray:
        """Return the distance from each of `points[indices]` to neighbor NEIGHBOR_COUNT.

        The density varies slowly, so it is measured and cached once per coarse voxel.
        """
        coarse, radii_m = self._radius_cache
        cells = coarse.voxel_indices[indices]
        is_requested = np.zeros(len(coarse), bool)
        is_requested[cells] = True
        missing = np.flatnonzero(is_requested & np.isnan(radii_m))
        radii_m[missing] = self.measure_spacing_m(coarse.source_indices[missing], NEIGHBOR_COUNT)
        return radii_m[cells]

    @cached_property
    def _radius_cache(self) -> tuple[VoxelCloud, np.ndarray]:
        coarse = VoxelCloud(self.points, np.zeros(3), _DENSITY_VOXEL_SIZE_M)
        return coarse, np.full(len(coarse), np.nan, np.float32)


def query_tree(
    tree: KDTree,
    points: np.ndarray,
    k: int = 1,
    max_distance_m: float | None = None,
    epsilon: float = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Find the nearest neighbors of (N, 3) points in a float32 KD-tree.

    With `epsilon` above 0 the search is approximate and faster: a distance is at most
    1 + `epsilon` times the true one, and nearly always equal to it.

    Returns:
        float32 distances and int32 indices, (N,) if `k` is 1 and otherwise (N, k). A neighbor
        that does not exist within `max_distance_m` has the distance inf and the index 0.
    """
    shape = (len(points), k) if k > 1 else (len(points),)
    if not len(points):
        return np.empty(shape, np.float32), np.empty(shape, np.int32)
    points = np.ascontiguousarray(points, np.float32)
    distances, indices = tree.query(points, k, epsilon, max_distance_m)
    is_missing = indices >= tree.n
    distances[is_missing], indices[is_missing] = np.inf, 0
    return distances, indices.view(np.int32)


def fit_planes(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (3, N) ascending scatter eigenvalues and (N, 3) unit normals of (N, k, 3) patches.

    The closed form of Smith (1961) is several times as fast as `np.linalg.eigh` on 3x3 matrices.
    """
    offsets = np.ascontiguousarray(patches.T)
    x, y, z = offsets - offsets.mean(axis=1, keepdims=True)
    xx, yy, zz, xy, xz, yz = (
        np.einsum("kn,kn->n", a, b).astype(np.float64)
        for a, b in ((x, x), (y, y), (z, z), (x, y), (x, z), (y, z))
    )
    mean = (xx + yy + zz) / 3
    a, b, c = xx - mean, yy - mean, zz - mean
    radius = np.sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6)
    determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
    angle = np.arccos((determinant / (2 * radius**3 + 1e-60)).clip(-1, 1)) / 3
    eigenvalues = mean + 2 * radius * np.cos(angle + np.array([[2], [4], [0]]) * np.pi / 3)
    # Each row of the adjugate of (scatter - smallest * I) is a multiple of the normal.
    a, b, c = xx - eigenvalues[0], yy - eigenvalues[0], zz - eigenvalues[0]
    u, v, w = xz * yz - xy * c, xy * yz - xz * b, xy * xz - a * yz
    adjugate = np.array([[b * c - yz * yz, u, v], [u, a * c - xz * xz, w], [v, w, a * b - xy * xy]])
    normals = adjugate[np.einsum("iin->in", adjugate).argmax(axis=0), :, np.arange(len(mean))]
    normals[:, 2] += 1e-60  # a patch of identical points has no normal
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return eigenvalues, normals.astype(np.float32)


def build_knn_graph(
    neighbor_indices: np.ndarray, is_linked: np.ndarray, weights: np.ndarray | None = None
) -> csr_array:
    """Return the (N, N) adjacency matrix of a k-NN graph.

    Args:
        neighbor_indices: (N, k) neighbors of each node.
        is_linked: (N, k) mask of the neighbors that get an edge.
        weights: (N, k) edge weights; 1 by default.
    """
    row_starts = np.r_[0, is_linked.sum(axis=1).cumsum()].astype(np.int32)
    values = np.ones(row_starts[-1]) if weights is None else weights[is_linked]
    return csr_array((values, neighbor_indices[is_linked], row_starts), (len(is_linked),) * 2)


def label_components(neighbor_indices: np.ndarray, is_linked: np.ndarray) -> np.ndarray:
    """Return the (N,) connected component of each node of a `build_knn_graph` graph."""
    return connected_components(build_knn_graph(neighbor_indices, is_linked), directed=False)[1]


def split_by_label(labels: np.ndarray) -> list[np.ndarray]:
    """Return the indices of the elements of each label, from 0 to `labels.max()`."""
    return np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum())[:-1]


def estimate_median_point(xyz: np.ndarray) -> np.ndarray:
    """Return the per-axis median of a sample of (N, 3) points: an origin robust to outliers."""
    return np.median(subsample_rows(xyz, 1000), axis=0)


def _subtract_origin(xyz: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Return `xyz - origin` as float32. Per column is faster than broadcasting over rows of 3."""
    points = np.empty(xyz.shape, np.float32)
    for axis in range(3):
        np.subtract(xyz[:, axis], origin[axis], out=points[:, axis], casting="unsafe")
    return points


def _voxelize(
    xyz: np.ndarray, origin: np.ndarray, voxel_size_m: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each voxel's first point, and the index of each point's voxel."""
    keys, key_bits = np.zeros(len(xyz), np.int64), 0
    for column, center, max_bits in zip(xyz.T, origin, _KEY_BITS, strict=True):
        scaled = column * (1 / voxel_size_m)
        scaled += 2 ** (max_bits - 1) - center / voxel_size_m
        cells = scaled.clip(0, 2**max_bits - 1, out=scaled).astype(np.int32)
        cells -= cells.min()
        bits = int(cells.max()).bit_length()
        keys <<= bits
        keys |= cells
        key_bits += bits
    order, keys = _sort_keys(keys, key_bits)
    is_first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    voxel_indices = np.empty(len(xyz), np.int32)
    voxel_indices[order] = is_first.cumsum(dtype=np.int32) - 1
    return order.compress(is_first), voxel_indices


def _sort_keys(keys: np.ndarray, key_bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the stable argsort of int64 `keys` below 2**key_bits, and the sorted keys.

    Where they fit, the indices are packed into the keys: sorting values is three times as fast.
    """
    index_bits = len(keys).bit_length()
    if key_bits + index_bits > 63:
        order = keys.argsort(kind="stable")
        return order, keys.take(order)
    packed = keys << index_bits
    packed |= np.arange(len(keys))
    packed.sort()
    return packed & (2**index_bits - 1), packed >> index_bits
