"""Occlusion of one object, or of a part of it, in the scan that lacks it."""

import numpy as np

from ...clouds.comparison import CloudPair
from ...clouds.ground import GROUND_THICKNESS_M
from ..neighborhood import HORIZONTAL, Neighborhood, NeighborhoodPair, has_neighbors

_GROUND_RADIUS_M, _MIN_GROUND_POINT_COUNT = 0.2, 3
_MAX_GROUND_GAP_M = 0.5
_ENCLOSURE_RADIUS_M, _MIN_ENCLOSING_OCTANTS = 1.0, 5  # ground on more than one side
_TOP_QUANTILE = 0.7
_MIN_CLEAR_FRACTION = 0.1
_CONTEXT_RADIUS_M, _CONTEXT_MATCH_DISTANCE_M = 1.5, 0.25
_MIN_CONTEXT_POINT_COUNT, _MIN_MATCHED_FRACTION = 20, 0.8


def has_ground_points(neighborhood: Neighborhood) -> bool:
    """Return whether the scan reached the ground at the listed position."""
    is_central = np.hypot(*neighborhood.points[:, :2].T) < _GROUND_RADIUS_M
    count = np.count_nonzero(is_central & (neighborhood.height_m < GROUND_THICKNESS_M))
    return bool(count >= _MIN_GROUND_POINT_COUNT)


def is_object_observable(
    pair: CloudPair,
    epoch: int,
    neighborhoods: NeighborhoodPair,
    position: np.ndarray,
    points: np.ndarray,
) -> bool:
    """Return whether a scan would have recorded an object that only the other scan has.

    Args:
        pair: The registered clouds.
        epoch: The scan that lacks the object.
        neighborhoods: Both scans' points around the object.
        position: The listed position (3,), in meters.
        points: The object's points (N, 3), relative to `position`.
    """
    neighborhood = neighborhoods[epoch]
    if has_ground_points(neighborhood):
        return True
    ground, xyz = pair.scans[epoch].ground, points + position
    is_inside = bool(ground.contains(xyz - pair.origin).mean() > 0.5)
    if (clear_fraction := pair.measure_line_of_sight(epoch, xyz)) is not None:
        is_covered = is_inside and len(neighborhood.points) > 0
        return is_covered and bool(clear_fraction.mean() >= _MIN_CLEAR_FRACTION)
    if not ground.has_ground:  # only the other objects show what was scanned
        return is_inside or len(neighborhood.points) > 0
    if is_inside and _is_context_matched(neighborhoods[1 - epoch], neighborhood, points):
        return True
    # The sensor positions are only estimated, so a gap in the ground is taken as an occlusion.
    footprint = points * HORIZONTAL
    ground_points = neighborhood.points[neighborhood.height_m < GROUND_THICKNESS_M] * HORIZONTAL
    if not has_neighbors(
        footprint, ground_points, _MAX_GROUND_GAP_M, _MIN_GROUND_POINT_COUNT
    ).any():
        return False
    x, y, _ = ground_points[np.hypot(*ground_points[:, :2].T) < _ENCLOSURE_RADIUS_M].T
    if len(np.unique(np.arctan2(y, x) // (np.pi / 4))) >= _MIN_ENCLOSING_OCTANTS:
        return is_inside
    # Obstacles occlude an object from the ground up, so it suffices that its top was visible.
    top = xyz[xyz[:, 2] >= np.quantile(xyz[:, 2], _TOP_QUANTILE)]
    return bool(pair.check_observed(epoch, top).any())


def _is_context_matched(source: Neighborhood, target: Neighborhood, points: np.ndarray) -> bool:
    """Whether `target` has the surfaces that `source` has around its object `points` (N, 3).

    A gap in the ground is then common to both scans, and is no evidence of a new occluder.
    """
    is_near = np.hypot(*source.points[:, :2].T) < _CONTEXT_RADIUS_M
    context = source.points[is_near & (source.points[:, 2] < points[:, 2].max())]
    context = context[~has_neighbors(context, points, _CONTEXT_MATCH_DISTANCE_M)]
    is_matched = has_neighbors(context, target.points, _CONTEXT_MATCH_DISTANCE_M)
    return len(context) >= _MIN_CONTEXT_POINT_COUNT and bool(
        is_matched.mean() >= _MIN_MATCHED_FRACTION
    )
