"""A horizontal grid for rasterizing point clouds."""

import cv2
import numpy as np

from .cloud import subsample_rows

EMPTY_CELL_HEIGHT = np.float32(1e9)  # the minimum height of a cell without points
_MAX_CELLS_PER_AXIS = 30_000  # within OpenCV's limit on image dimensions


class HeightGrid:
    """A grid in x and y that covers a cloud, except for its distant outliers.

    The border cells collect all points outside the grid, and count as empty.

    Args:
        xyz: (N, 3) points to cover.
        cell_size_m: The smallest cell size.
        margin_m: The margin around the points.
        max_side: Cells are enlarged so that there are at most about `max_side` squared.
    """

    def __init__(
        self, xyz: np.ndarray, cell_size_m: float, margin_m: float, max_side: int = 2048
    ) -> None:
        sample = subsample_rows(xyz, 20_000)[:, :2].astype(np.float64)
        low, high = np.quantile(sample, [0.002, 0.998], axis=0)
        outlier_distance_m = (high - low).max() / 2
        low = np.maximum(sample.min(0), low - outlier_distance_m)
        high = np.minimum(sample.max(0), high + outlier_distance_m)
        size_m = high - low + 2 * margin_m
        self.cell_size_m = float(
            max(cell_size_m, np.sqrt(size_m.prod()) / max_side, size_m.max() / _MAX_CELLS_PER_AXIS)
        )
        self.corner = low - margin_m - self.cell_size_m
        self.shape = tuple(int(count) for count in size_m / self.cell_size_m + 3)

    def compute_cell_indices(self, xyz: np.ndarray) -> np.ndarray:
        """Return the (N,) flat cell indices of (N, 3) points."""
        rows, columns = (
            ((xyz[:, axis] - float(self.corner[axis])) / self.cell_size_m)
            .clip(0, count - 1)
            .astype(np.int32)
            for axis, count in enumerate(self.shape)
        )
        return rows * self.shape[1] + columns

    def compute_cell_centers(self, cell_indices: np.ndarray) -> np.ndarray:
        """Return the (N, 2) x and y of (N,) flat cell indices."""
        cells = np.stack(np.divmod(cell_indices, self.shape[1]), -1)
        return self.corner + (cells + 0.5) * self.cell_size_m

    def compute_min_heights(self, xyz: np.ndarray) -> np.ndarray:
        """Return the float32 minimum z of (N, 3) points in each cell, or EMPTY_CELL_HEIGHT."""
        heights = np.full(self.shape, EMPTY_CELL_HEIGHT)
        np.minimum.at(heights.ravel(), self.compute_cell_indices(xyz), xyz[:, 2].astype(np.float32))
        heights[[0, -1]] = heights[:, [0, -1]] = EMPTY_CELL_HEIGHT
        return heights

    def count_points(self, xyz: np.ndarray) -> np.ndarray:
        """Return the float32 number of (N, 3) points in each cell."""
        counts = np.bincount(self.compute_cell_indices(xyz), minlength=np.prod(self.shape))
        counts = counts.reshape(self.shape).astype(np.float32)
        counts[[0, -1]] = counts[:, [0, -1]] = 0
        return counts

    def create_kernel(self, radius_m: float) -> np.ndarray:
        """Return a square structuring element with `radius_m`, and at least one cell's radius."""
        return np.ones((2 * max(1, round(radius_m / self.cell_size_m)) + 1,) * 2, np.uint8)

    def apply_opening(self, heights: np.ndarray, radius_m: float) -> np.ndarray:
        """Remove holes and objects narrower than twice `radius_m` from minimum heights."""
        return cv2.morphologyEx(heights, cv2.MORPH_OPEN, self.create_kernel(radius_m))


def fill_convex_hull(mask: np.ndarray) -> np.ndarray:
    """Return the mask of the cells inside the convex hull of a 2-D boolean mask."""
    hull = np.zeros(mask.shape, np.uint8)
    if mask.any():
        cv2.fillConvexPoly(hull, cv2.convexHull(cv2.findNonZero(mask.view(np.uint8))), 1)
    return hull.view(bool)
