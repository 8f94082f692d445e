"""Viewpoint selection, and sensor positions."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ..errors import PanochangeError
from .cloud import Cloud, CoordinateFrame, compute_bounds, subsample_rows
from .grid import EMPTY_CELL_HEIGHT, HeightGrid, fill_convex_hull
from .ground import GROUND_CELL_SIZE_M, GroundModel

CAMERA_HEIGHT_M = 2.0
_VIEWPOINT_SPACING_M = 4.0
_MAX_SENSOR_DISTANCE_M = 100.0  # from the cloud's median point
_SAMPLE_COUNT = 200_000
_CELL_SIZE_M = 0.5
_OBSTACLE_HEIGHTS_M = (0.5, CAMERA_HEIGHT_M + 0.3)
_MAX_GROUND_HEIGHT_M = 0.3
_MAX_CLEARANCE_M = 3.0  # a larger distance to the nearest obstacle does not raise the score
_MIN_GROUND_AREA_M2 = 5.0  # below it, the cloud is a single object
_MIN_RELATIVE_SCORE = 0.15
# A cloud is in its tripod's frame if its origin is clear of points and above a floor.
_TRIPOD_RADIUS_M, _TRIPOD_CLEARANCE_M, _TRIPOD_HEIGHTS_M = 4.0, 0.4, (0.8, 2.5)
_MIN_TRIPOD_POINT_FRACTION, _MIN_FLOOR_OCTANT_COUNT = 0.2, 7


def parse_positions(positions: ArrayLike, parameter: str = "at") -> np.ndarray:
    """Return one or several positions as (M, 3) float64; an error names `parameter`."""
    try:
        parsed = np.atleast_2d(np.asarray(positions, np.float64))
    except TypeError, ValueError:
        parsed = np.empty(0)
    if parsed.shape[1:] != (3,) or not parsed.size or not np.isfinite(parsed).all():
        raise PanochangeError(f"`{parameter}` must be three finite numbers; got {positions!s}")
    return parsed


def validate_viewpoint(
    viewpoint: np.ndarray, bounds: np.ndarray, frame: CoordinateFrame, name: str
) -> None:
    """Raise PanochangeError if a (3,) viewpoint is far outside the (2, 3) bounds of a cloud.

    `frame` and `name` are those of the cloud, for the message.
    """
    distance_m = np.linalg.norm(viewpoint - viewpoint.clip(*bounds))
    if distance_m > np.clip(2 * np.linalg.norm(bounds[1] - bounds[0]), 100, 1000):
        extent = ", ".join(
            f"{axis} {low:.0f} to {high:.0f}"
            for axis, low, high in zip("xyz", *np.sort(frame.to_file(bounds), axis=0), strict=True)
        )
        raise PanochangeError(
            f"{name}: the viewpoint is {distance_m:,.0f} m outside the cloud, which spans "
            f"{extent}; set `at` in the cloud's coordinates, or omit it"
        )


def find_sensor_positions(cloud: Cloud) -> np.ndarray | None:
    """Return the stored (M, 3) sensor positions, or the origin of a tripod scan, or None."""
    if cloud.scanner is not None and len(cloud.scanner):
        return np.asarray(cloud.scanner, np.float64)
    sample = subsample_rows(cloud.xyz, 20_000)
    near = sample[np.hypot(sample[:, 0], sample[:, 1]) < _TRIPOD_RADIUS_M]
    if len(near) < _MIN_TRIPOD_POINT_FRACTION * len(sample):
        return None
    if np.quantile(np.linalg.norm(near, axis=1), 0.01) < _TRIPOD_CLEARANCE_M:
        return None
    floor = near[(-near[:, 2] > _TRIPOD_HEIGHTS_M[0]) & (-near[:, 2] < _TRIPOD_HEIGHTS_M[1])]
    octants = np.unique(np.floor(np.arctan2(floor[:, 0], floor[:, 1]) * 4 / np.pi))
    return np.zeros((1, 3)) if len(octants) >= _MIN_FLOOR_OCTANT_COUNT else None


def select_viewpoint(cloud: Cloud, other_scans: Sequence[np.ndarray] = ()) -> np.ndarray:
    """Return the (3,) sensor position nearest to the cloud's center, or else a free viewpoint.

    A free viewpoint is also clear of the (N, 3) points in `other_scans`.
    """
    if (positions := find_sensor_positions(cloud)) is not None:
        center = np.median(subsample_rows(cloud.xyz, 5000), axis=0)
        distance_m = np.linalg.norm(positions - center, axis=1)
        if distance_m.min() < _MAX_SENSOR_DISTANCE_M:
            return positions[distance_m.argmin()]
    return find_free_viewpoints([cloud.xyz, *other_scans], 1)[0]


def find_free_viewpoints(scans: Sequence[np.ndarray], max_count: int | None = None) -> np.ndarray:
    """Return (M, 3) positions at camera height that are clear of obstacles, best first.

    Point density is highest near the sensor, so the positions approximate its trajectory.

    Args:
        scans: (N, 3) points of each date.
        max_count: The maximum number of positions.
    """
    scans = [subsample_rows(xyz, _SAMPLE_COUNT) for xyz in scans]
    xyz = np.concatenate(scans)
    grid = HeightGrid(scans[0], _CELL_SIZE_M, _MAX_CLEARANCE_M, max_side=1024)
    ground = GroundModel(grid, xyz)
    ground_heights = _inpaint_ground(ground, xyz).ravel()
    height_m = xyz[:, 2] - ground_heights[grid.compute_cell_indices(xyz)]

    is_obstacle = (height_m > _OBSTACLE_HEIGHTS_M[0]) & (height_m < _OBSTACLE_HEIGHTS_M[1])
    is_free = grid.count_points(xyz[is_obstacle]) <= 1
    clearance = cv2.distanceTransform(is_free.view(np.uint8), cv2.DIST_L2, 5)
    clearance_m = np.minimum(clearance, _MAX_CLEARANCE_M / grid.cell_size_m) * grid.cell_size_m
    has_ground = GroundModel(HeightGrid(xyz, GROUND_CELL_SIZE_M, 0), xyz).has_ground
    ground_counts = grid.count_points(xyz[(height_m < _MAX_GROUND_HEIGHT_M) & has_ground])
    ground_density = _smooth(grid, np.sqrt(ground_counts), 1)
    density = np.minimum.reduce([_smooth(grid, grid.count_points(s), 6) / len(s) for s in scans])
    # The constants keep each factor positive, so that some cell is always selected.
    scores = density * (0.02 + clearance_m) * (ground_density + 0.1 * ground_density.max() + 1e-6)
    scores = (scores * (0.01 + fill_convex_hull(ground.is_occupied))).ravel()

    cells, is_suppressed = [], np.zeros(grid.shape, np.uint8)
    candidates = np.flatnonzero(scores >= _MIN_RELATIVE_SCORE * scores.max())
    suppression_radius = max(1, round(_VIEWPOINT_SPACING_M / grid.cell_size_m))
    for cell in candidates[np.argsort(-scores[candidates])].tolist():
        row, column = divmod(cell, grid.shape[1])
        if not is_suppressed[row, column]:
            cells.append(cell)
            cv2.circle(is_suppressed, (column, row), suppression_radius, 1, -1)
            if len(cells) == max_count:
                break
    centers = grid.compute_cell_centers(np.array(cells))
    return np.column_stack([centers, ground_heights[cells] + CAMERA_HEIGHT_M]).round(2)


def subsample_trajectory(
    positions: np.ndarray, spacing_m: float = _VIEWPOINT_SPACING_M
) -> np.ndarray:
    """Return one of the (N, 3) positions per cube of `spacing_m`."""
    cells = np.floor((positions - compute_bounds(positions)[0]) / spacing_m)
    return positions[np.unique(cells, return_index=True, axis=0)[1]]


def _inpaint_ground(ground: GroundModel, xyz: np.ndarray) -> np.ndarray:
    """Return a smooth ground height for every cell, including the empty ones."""
    grid = ground.grid
    eroded = cv2.erode(ground.min_heights, grid.create_kernel(_CELL_SIZE_M))
    heights = grid.apply_opening(cv2.medianBlur(eroded, 5), 3)
    is_known = (heights < EMPTY_CELL_HEIGHT) & ground.is_occupied
    if is_known.sum() * grid.cell_size_m**2 < _MIN_GROUND_AREA_M2:
        heights, is_known = np.full_like(heights, np.quantile(xyz[:, 2], 0.02)), ground.is_occupied
    median = np.median(heights[is_known])
    deviations = _smooth(grid, np.where(is_known, heights - median, 0), 2)
    weights = _smooth(grid, is_known.astype(np.float32), 2)
    return np.where(is_known, heights, median + deviations / (weights + 1e-6))


def _smooth(grid: HeightGrid, values: np.ndarray, sigma_m: float) -> np.ndarray:
    sigma = max(1, sigma_m / grid.cell_size_m)
    return cv2.GaussianBlur(values, (0, 0), sigma, borderType=cv2.BORDER_CONSTANT)
