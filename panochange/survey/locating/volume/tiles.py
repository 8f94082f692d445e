"""Divides the route into straight tiles, each with a voxel grid and the frames that see it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..bundle_adjustment import AdjustedPose
from ..views import View
from .network import STRIDE
from .sampling import LEVEL_COUNT, VOXEL_HEIGHT_M, VOXEL_SIZE_M, Grid

_MAX_LENGTH_M, _MAX_DEVIATION_M = 21.0, 1.5
_MAX_STEP_M = 12.0  # between consecutive frames
# Context for the network between two tiles, and the reach beyond the last frame of a route.
_MARGIN_M, _END_MARGIN_M = 1.6, 4.0
_NEAR_M, _FAR_M = 2.0, 14.8  # from the middle between the two drives
_MAX_FRAME_OFFSETS_M = (14.0, 8.0)  # beyond a tile's ends, and to its side
_MIN_FRAME_SPACING_M = 3.0  # nearer frames share a background, and so agree in empty space
_MIN_FRAME_COUNT = 3  # per date
_MIN_CROSS_DATE_COUNT = 25


class Tile(NamedTuple):
    """One side of a straight part of the route.

    Attributes:
        grid: The voxels, in the axes of the adjusted poses.
        views: Each date's frames.
        offset: (3,) the displacement from those axes to the segment's.
    """

    grid: Grid
    views: tuple[list[View], list[View]]
    offset: np.ndarray

    def contains_point(self, point: np.ndarray) -> bool:
        """Return whether a (3,) point in the segment's axes lies within the grid."""
        indices = self.grid.convert_to_indices(point - self.offset)
        return bool(((indices >= 0) & (indices < (*self.grid.shape, LEVEL_COUNT))).all())


def plan_tiles(
    views: Sequence[View], poses: Mapping[int, AdjustedPose], core_pair_indices: set[int]
) -> Iterator[Tile]:
    """Yield the tiles along the core pairs where both dates have accurately posed panoramas.

    Args:
        views: The views of a segment, in route order.
        poses: The adjusted poses, by frame index.
        core_pair_indices: The pairs whose surroundings must be covered.
    """
    usable = {
        view.frame_index: view
        for view in views
        if view.frame_index in poses and view.rgb is not None and view.camera.wraps
    }
    route = [view for view in usable.values() if view.date == 0]
    points = np.reshape([poses[view.frame_index].pose.position[:2] for view in route], (-1, 2))
    runs = list(_split_route(points))
    starts, stops = {start for start, _ in runs}, {stop for _, stop in runs}
    for start, stop in runs:
        if not any(view.pair_index in core_pair_indices for view in route[start : stop + 1]):
            continue
        component = poses[route[start].frame_index].component
        connected = [v for v in usable.values() if poses[v.frame_index].component == component]
        margins_m = [_MARGIN_M if x else _END_MARGIN_M for x in (start in stops, stop in starts)]
        yield from _build_tiles(points[start], points[stop], margins_m, connected, poses)


def _split_route(points: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield the first and last index of each straight run of (N, 2) points."""
    start = 0
    while start < len(points) - 1:
        stop = start
        while stop + 1 < len(points) and _is_straight(points[start : stop + 2]):
            stop += 1
        if math.dist(points[start], points[stop]) > 1:
            yield start, stop
        start = max(stop, start + 1)


def _is_straight(points: np.ndarray) -> bool:
    (x, y), length_m = points[-1] - points[0], math.dist(points[0], points[-1])
    return bool(
        length_m <= _MAX_LENGTH_M
        and math.dist(points[-2], points[-1]) <= _MAX_STEP_M
        and abs((points - points[0]) @ np.array([y, -x])).max() <= _MAX_DEVIATION_M * length_m
    )


def _build_tiles(
    start: np.ndarray,
    stop: np.ndarray,
    margins_m: Sequence[float],
    views: Sequence[View],
    poses: Mapping[int, AdjustedPose],
) -> Iterator[Tile]:
    """Yield the tiles on both sides of a line between (2,) points, if enough frames see it."""
    length_m = math.dist(start, stop)
    along = (stop - start) / length_m
    right = np.array([along[1], -along[0]])
    positions = np.array([poses[view.frame_index].pose.position for view in views])
    along_m, right_m = (positions[:, :2] - start) @ along, (positions[:, :2] - start) @ right
    is_near = abs(along_m - length_m / 2) < length_m / 2 + _MAX_FRAME_OFFSETS_M[0]
    nearby = np.flatnonzero(is_near & (abs(right_m) < _MAX_FRAME_OFFSETS_M[1]))
    rows_by_date: tuple[list[int], list[int]] = [], []
    for row in nearby[along_m[nearby].argsort(kind="stable")].tolist():
        rows = rows_by_date[views[row].date]
        if not rows or along_m[row] - along_m[rows[-1]] >= _MIN_FRAME_SPACING_M:
            rows.append(row)
    # Without matches between the dates, their offset is that of GPS, and every object would move.
    cross_date_count = sum(poses[views[int(row)].frame_index].cross_date_count for row in nearby)
    if min(map(len, rows_by_date)) < _MIN_FRAME_COUNT or cross_date_count < _MIN_CROSS_DATE_COUNT:
        return
    rows = rows_by_date[0] + rows_by_date[1]
    ground_z = positions[rows, 2] - [views[row].estimate.camera_height_m for row in rows]
    slope, start_z = np.polyfit(along_m[rows], ground_z, 1).tolist()
    middle_m = np.mean([np.median(right_m[date_rows]) for date_rows in rows_by_date])
    offset = np.mean([views[row].estimate.pose.position - positions[row] for row in rows], axis=0)
    cell_m = STRIDE * VOXEL_SIZE_M
    shape = (
        STRIDE * math.ceil((length_m + sum(margins_m)) / cell_m),
        STRIDE * round((_FAR_M - _NEAR_M) / cell_m),
    )
    earlier, later = ([views[row] for row in date_rows] for date_rows in rows_by_date)
    for side in (1, -1):
        corner = start - margins_m[0] * along + (middle_m + side * _NEAR_M) * right
        steps = np.diag([0, 0, VOXEL_HEIGHT_M])
        steps[:2] = VOXEL_SIZE_M * np.array([[*along, slope], [*(side * right), 0]])
        origin = np.append(corner, start_z - slope * margins_m[0])
        yield Tile(Grid(origin, steps, shape), (earlier, later), offset)
