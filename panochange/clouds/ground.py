"""Ground height, by morphological opening of the minimum height in each grid cell."""

from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np

from .grid import EMPTY_CELL_HEIGHT, HeightGrid, fill_convex_hull

GROUND_THICKNESS_M = 0.12  # points up to this height above the ground model are ground
GROUND_CELL_SIZE_M = 0.25
_MAX_OBJECT_RADIUS_M = 1.5
# A scan has ground if enough of its cells vary little in height within 1 m.
_MAX_ROUGHNESS_M = 0.4
_MIN_SMOOTH_FRACTION = 0.15
_PLANE_INLIER_DISTANCES_M = (0.6, 0.3, 0.2)  # one per iteration of the plane fit
_MAX_HEIGHT_ABOVE_PLANE_M = 0.15
_MAX_HEIGHT_ABOVE_ORIGIN_M = 0.05


class GroundModel:
    """The lowest surface of a scan, and the area that the scan covers.

    Args:
        grid: The grid to rasterize on.
        points: (N, 3) points of the scan.
    """

    def __init__(self, grid: HeightGrid, points: np.ndarray) -> None:
        self.grid = grid
        self.min_heights = grid.compute_min_heights(points)
        self.is_occupied = self.min_heights < EMPTY_CELL_HEIGHT

    @cached_property
    def has_ground(self) -> bool:
        """False for a scan of objects only, whose empty cells do not imply missing coverage."""
        eroded = cv2.erode(self.min_heights, self.grid.create_kernel(GROUND_CELL_SIZE_M))
        roughness_m = cv2.dilate(eroded, self.grid.create_kernel(1)) - eroded
        smooth_count = (roughness_m[self.is_occupied] < _MAX_ROUGHNESS_M).sum()
        return bool(smooth_count > _MIN_SMOOTH_FRACTION * self.is_occupied.sum())

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Return whether each of (N, 3) points is inside the scan's horizontal convex hull."""
        return self._footprint.take(self.grid.compute_cell_indices(points))

    def compute_height_above(self, points: np.ndarray) -> np.ndarray:
        """Return the (N,) heights in meters of (N, 3) points above the ground."""
        return points[:, 2] - self._ground_heights.take(self.grid.compute_cell_indices(points))

    def compute_clearance(self, points: np.ndarray) -> np.ndarray:
        """Return the (N,) heights of (N, 3) points above the lowest scanned surface under them.

        Unlike `compute_height_above`, it is negative over holes in the scan and under roofs.
        """
        return points[:, 2] - self._surface_heights.take(self.grid.compute_cell_indices(points))

    @cached_property
    def _ground_heights(self) -> np.ndarray:
        return self.grid.apply_opening(self.min_heights, _MAX_OBJECT_RADIUS_M)

    @cached_property
    def _surface_heights(self) -> np.ndarray:
        opened = self.grid.apply_opening(self.min_heights, GROUND_CELL_SIZE_M)
        return cv2.dilate(opened, self.grid.create_kernel(GROUND_CELL_SIZE_M))

    @cached_property
    def _footprint(self) -> np.ndarray:
        """The convex hull without its boundary cells, which the scan covers only in part."""
        hull = fill_convex_hull(self.is_occupied).view(np.uint8)
        return cv2.erode(hull, np.ones((3, 3), np.uint8)) > 0


class LocalGroundModel(GroundModel):
    """The ground around one object, which follows slopes and curbs.

    It is bounded by a robust plane where the ground is occluded. In a scan without ground, it
    follows the undersides of the objects.

    Args:
        point_sets: (N, 3) points of each date, relative to a point on or under the object.
        radius_m: The horizontal radius of the points.
    """

    def __init__(self, point_sets: Sequence[np.ndarray], radius_m: float) -> None:
        grid = HeightGrid(np.array([[-1, -1, 0], [1, 1, 0]]) * radius_m, GROUND_CELL_SIZE_M, 0.5)
        super().__init__(grid, np.concatenate([np.zeros((0, 3), np.float32), *point_sets]))

    @cached_property
    def _ground_heights(self) -> np.ndarray:
        grid = self.grid
        opened = grid.apply_opening(self.min_heights, 1.0)
        opened[~self.is_occupied] = -EMPTY_CELL_HEIGHT
        # Dilation gives a cell that contains a curb the height of the curb's top.
        heights = cv2.dilate(opened, grid.create_kernel(GROUND_CELL_SIZE_M)).ravel()
        if self.is_occupied.any():
            heights = np.minimum(heights, self._fit_plane() + _MAX_HEIGHT_ABOVE_PLANE_M)
        origin_height = heights[grid.compute_cell_indices(np.zeros((1, 3)))[0]]
        return (heights - max(0, origin_height - _MAX_HEIGHT_ABOVE_ORIGIN_M)).astype(np.float32)

    def _fit_plane(self) -> np.ndarray:
        """Return, for each cell, the height of a robust plane through the low cells."""
        heights = self.min_heights.ravel()
        centers = self.grid.compute_cell_centers(np.arange(len(heights)))
        design = np.column_stack([centers, np.ones(len(heights))])
        plane = np.array([0, 0, np.quantile(self.min_heights[self.is_occupied], 0.2)])
        for max_distance_m in _PLANE_INLIER_DISTANCES_M:
            residuals_m = heights - design @ plane
            is_inlier = np.abs(residuals_m) < max_distance_m
            rows = design[is_inlier]
            plane += np.linalg.solve(rows.T @ rows + np.eye(3), rows.T @ residuals_m[is_inlier])
        return design @ plane
