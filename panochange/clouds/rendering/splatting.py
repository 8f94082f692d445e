"""Surface splatting: near surfaces occlude far ones, and small gaps between points close."""

import cv2
import numpy as np
from pykdtree.kdtree import KDTree

from ...geometry.camera import Shape
from ..voxel_cloud import APPROXIMATE_EPSILON, query_tree
from .zbuffer import Viewport, ZBuffer

_MAX_GAP_M = 1.5  # points farther apart than this do not belong to one surface
_MAX_SCAN_LINE_GAP_M = 0.4
_NEIGHBOR_COUNT = 16
_MIN_NEIGHBOR_COUNT = 5
_MAX_SPARSE_SPLAT_RAD = 0.15  # a wider splat needs all its neighbors, or it is airborne noise
_SPLATS_PER_TURN = 1024
_RANGE_NOISE_M = 0.02
_MAX_LINE_ASPECT_SQUARED = 0.1
_BLOCK_POINT_COUNT = 50_000


def fill_panorama_holes(buffer: ZBuffer, xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (H, W) index and range images of the surfaces that the points sample.

    Each point covers the bounding octagon of its neighbors in space, which follows the density and
    the slant of its surface and ends where the surface does. Every pixel shows a real point.

    Args:
        buffer: The z-buffer of `xyz`.
        xyz: (N, 3) world points.
    """
    viewport, hit_index, hit_m = buffer.viewport, buffer.index.ravel(), buffer.range_m.ravel()
    shape = viewport.shape
    block_px = min(max(1, int(viewport.pixels_per_turn) // _SPLATS_PER_TURN), *shape)
    splat_index = buffer.find_nearest_per_block(block_px)
    if len(splat_index) <= _NEIGHBOR_COUNT:
        return buffer.index.copy(), buffer.range_m.copy()
    vectors = viewport.transform_points(xyz.take(splat_index, axis=0))
    x, y, range_m = viewport.project_vectors(vectors)
    range_m = np.fmin(range_m, np.float32(np.inf))  # rounding can move a point off the grid
    octagons, radius_m = _compute_splats(np.ascontiguousarray(vectors), x, y, viewport)
    front = rasterize_splats(octagons, range_m, shape).ravel()  # -1 selects the appended values
    front_m = np.r_[range_m, np.float32(np.inf)].take(front)
    tolerance_m = np.r_[radius_m + np.float32(_RANGE_NOISE_M), np.float32(0)].take(front)

    # Splats overlap, so each pixel shows the closest visible point that lies on its front surface.
    is_visible = (hit_index >= 0) & (hit_m <= front_m + tolerance_m)
    _, labels = cv2.distanceTransformWithLabels(
        (~is_visible).view(np.uint8).reshape(shape), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    closest = np.r_[0, np.flatnonzero(is_visible)].astype(np.int32)
    closest = closest.take(np.asarray(labels, np.int32).ravel())
    closest_m = hit_m[closest]
    covered = (is_visible | (front >= 0)).view(np.uint8).reshape(shape)
    kernel = np.ones((2 * max(1, block_px // 2) + 1,) * 2, np.uint8)
    closed = cv2.morphologyEx(covered, cv2.MORPH_CLOSE, kernel, borderType=cv2.BORDER_REFLECT)
    with np.errstate(invalid="ignore"):  # inf - inf
        is_on_surface = np.abs(closest_m - front_m) <= 1.5 * tolerance_m
    use_closest = is_visible | (closed > covered).ravel() | is_on_surface
    index = np.where(use_closest, hit_index[closest], np.r_[splat_index, np.int32(-1)].take(front))
    return index.reshape(shape), np.where(use_closest, closest_m, front_m).reshape(shape)


def rasterize_splats(octagons: np.ndarray, range_m: np.ndarray, shape: Shape) -> np.ndarray:
    """Return the (H, W) index of the nearest octagon that covers each pixel, or -1.

    Each row of an octagon is two overlapping runs whose length is a power of two. Runs are marked
    at their start and then halved level by level, so the cost does not grow with their length.

    Args:
        octagons: (2, 4, N) minima and maxima of x, y, x + y and x - y in pixels. x wraps.
        range_m: (N,) ranges.
        shape: The image's (height, width).
    """
    height, width = shape[:2]
    order = range_m.argsort().astype(np.int32)
    (left, top, *low), (right, bottom, *high) = octagons[:, :, order]
    first_row = np.ceil(top - 0.5).clip(0, height).astype(np.int32)
    row_counts = (np.floor(bottom + 0.5).clip(0, height).astype(np.int32) - first_row).clip(0)

    rank = np.arange(len(order), dtype=np.int32).repeat(row_counts)
    row = np.arange(len(rank), dtype=np.int32)
    row -= (row_counts.cumsum(dtype=np.int32) - row_counts - first_row).repeat(row_counts)
    y = row.astype(np.float32) + 0.5
    start = np.maximum(low[0].repeat(row_counts) - y, low[1].repeat(row_counts) + y)
    start = np.ceil(np.maximum(start, left.repeat(row_counts)) - 0.5).astype(np.int32)
    stop = np.minimum(high[0].repeat(row_counts) - y, high[1].repeat(row_counts) + y)
    stop = np.floor(np.minimum(stop, right.repeat(row_counts)) + 0.5).astype(np.int32)
    levels = np.frexp((stop - start).clip(0, width).astype(np.float32))[1].astype(np.int8) - 1
    row *= width

    nearest = np.full((height, width), len(order), np.int32)
    for level in range(levels.max(initial=-1), -1, -1):
        runs = np.flatnonzero(levels == level)
        offsets, ranks = row.take(runs), rank.take(runs)
        for column in (start.take(runs), stop.take(runs) - 2**level):
            np.minimum.at(nearest.ravel(), offsets + column % width, ranks)
        if level:
            np.minimum(nearest, np.roll(nearest, 2 ** (level - 1), axis=1), out=nearest)
    return np.r_[order, np.int32(-1)].take(nearest)


def _compute_splats(
    points: np.ndarray, x: np.ndarray, y: np.ndarray, viewport: Viewport
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (2, 4, N) octagons of camera-frame points, and their (N,) radii in meters."""
    tree = KDTree(points)
    all_distances_m, all_neighbors = query_tree(
        tree, points, _NEIGHBOR_COUNT, _MAX_GAP_M, APPROXIMATE_EPSILON
    )
    max_distance_m = 1.5 * all_distances_m[:, -1]
    octagons, radius_m = np.empty((2, 4, len(x)), np.float32), np.empty(len(x), np.float32)

    def set_splats(
        indices: np.ndarray, distances_m: np.ndarray, neighbors: np.ndarray, is_linked: np.ndarray
    ) -> None:
        neighbors = np.where(is_linked, neighbors, indices[:, None]).T.copy()
        octagons[:, :, indices] = _compute_octagons(
            x[indices], y[indices], x.take(neighbors), y.take(neighbors), viewport
        )
        radius_m[indices] = np.where(is_linked, distances_m, 0).T.copy().max(axis=0)

    block_count = 1 + len(x) // _BLOCK_POINT_COUNT
    for indices in np.array_split(np.arange(len(x), dtype=np.int32), block_count):
        distances_m, neighbors = all_distances_m[indices], all_neighbors[indices]
        # An outlier must not link to the dense surface that is nearest to it.
        is_linked = distances_m < max_distance_m.take(neighbors)
        max_radius_m = _MAX_SPARSE_SPLAT_RAD * np.linalg.norm(points[indices], axis=1)
        is_wide = distances_m[:, _MIN_NEIGHBOR_COUNT - 1] > max_radius_m
        min_counts = np.where(is_wide, _NEIGHBOR_COUNT, _MIN_NEIGHBOR_COUNT)
        is_linked &= (is_linked.sum(axis=1) >= min_counts)[:, None]
        set_splats(indices, distances_m, neighbors, is_linked)
        # Where all neighbors lie on one scan line, search farther for the next line.
        is_dense = distances_m[:, -1] < _MAX_SCAN_LINE_GAP_M / 1.5
        is_line = _are_collinear(points, indices, neighbors[:, _MIN_NEIGHBOR_COUNT:])
        indices = indices[is_dense & is_line]
        distances_m, neighbors = query_tree(
            tree, points[indices], 3 * _NEIGHBOR_COUNT, _MAX_SCAN_LINE_GAP_M, APPROXIMATE_EPSILON
        )
        is_linked = np.isfinite(distances_m)
        neighbors = np.where(is_linked, neighbors, indices[:, None])
        is_planar = ~_are_collinear(points, indices, neighbors[:, ::3])
        set_splats(*(array[is_planar] for array in (indices, distances_m, neighbors, is_linked)))
    return octagons, radius_m


def _are_collinear(points: np.ndarray, indices: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    """Return whether the (N, k) neighbors of each indexed point lie on a line through it."""
    dx, dy, dz = (axis.take(neighbors.T) - axis.take(indices) for axis in points.T.copy())
    squared = dx * dx + dy * dy + dz * dz
    farthest = squared.argmax(axis=0), np.arange(len(indices))
    squared_length = squared[farthest] + 1e-12
    along = dx * dx[farthest] + dy * dy[farthest] + dz * dz[farthest]
    squared_width = (squared - along * along / squared_length).max(axis=0)
    return squared_width < _MAX_LINE_ASPECT_SQUARED * squared_length


def _compute_octagons(
    x: np.ndarray, y: np.ndarray, neighbor_x: np.ndarray, neighbor_y: np.ndarray, viewport: Viewport
) -> np.ndarray:
    """Return the (2, 4, N) bounding octagons of (k, N) pixel coordinates."""
    height, width = viewport.shape
    if viewport.camera.wraps:  # take the shorter way across the seam
        neighbor_x = neighbor_x - np.rint((neighbor_x - x) / width) * width
    axes = (neighbor_x, neighbor_y, neighbor_x + neighbor_y, neighbor_x - neighbor_y)
    octagons = np.array([[axis.min(axis=0) for axis in axes], [axis.max(axis=0) for axis in axes]])
    if viewport.camera.projection != "perspective":
        is_around_pole = octagons[1, 0] - octagons[0, 0] > viewport.pixels_per_turn / 2
        for index in np.flatnonzero(is_around_pole):
            top, bottom = octagons[:, 1, index]
            top, bottom = (0, bottom) if y[index] < height / 2 else (top, height)
            octagons[:, :, index] = (0, top, -np.inf, -np.inf), (width, bottom, np.inf, np.inf)
    return octagons
