"""Detection of placeholder headings, which cameras without a compass write."""

import logging
from collections import defaultdict
from pathlib import Path

import numpy as np

from ...geometry.geodesy import convert_to_local
from .frames import DriveFrame, get_coordinates

logger = logging.getLogger(__name__)

_GPS_ERROR_M = 5
_MAX_NORTHWARD_DEVIATION_DEG = 15


def remove_placeholder_headings(frames: list[DriveFrame]) -> list[DriveFrame]:
    """Return the frames, in route order, without the headings that are placeholders.

    A heading is one if it is constant, in the drive or in one of its directories, while the route
    turns; or if it is 0 in the whole drive while the route does not lead north.
    """
    groups: dict[str | None, list[int]] = defaultdict(list)
    for index, frame in enumerate(frames):
        if frame.fix.heading_deg is not None and frame.fix.latitude is not None:
            groups[frame.directory_name].append(index)
    groups = {None: sorted(index for indices in groups.values() for index in indices), **groups}
    frames = list(frames)
    for directory_name, indices in groups.items():
        heading_deg = frames[indices[0]].fix.heading_deg if indices else None
        if heading_deg is None or any(frames[i].fix.heading_deg != heading_deg for i in indices):
            continue
        group = [frames[index] for index in indices]
        route_m = convert_to_local(get_coordinates(group))
        # In one directory of a rig, 0 is the true heading of a camera that faces sideways.
        is_zero = directory_name is None and heading_deg == 0
        if _has_turn(route_m) or (is_zero and _deviates_from_north(route_m)):
            logger.info(
                "%s: the heading is ignored, because it stays %g whatever the route's direction",
                Path(group[0].path).parent,
                heading_deg,
            )
            for index, frame in zip(indices, group, strict=True):
                frames[index] = frame._replace(fix=frame.fix._replace(heading_deg=None))
    return frames


def _has_turn(route_m: np.ndarray) -> bool:
    """Return whether a route (N, 2) bends or reverses."""
    route_m = route_m - route_m.mean(axis=0)
    lateral_m, longitudinal_m = (route_m @ np.linalg.eigh(route_m.T @ route_m).eigenvectors).T
    bends = np.ptp(lateral_m) > np.clip(np.ptp(longitudinal_m) / 4, _GPS_ERROR_M, 2 * _GPS_ERROR_M)
    steps_m = np.diff(longitudinal_m)
    # Names that are not in route order reverse the direction at about every second step.
    reversal_count = np.count_nonzero(np.diff(np.sign(steps_m[np.abs(steps_m) > 1])))
    returns = np.abs(steps_m).sum() - abs(steps_m.sum()) > 4 * _GPS_ERROR_M
    return bool(bends or (returns and 0 < reversal_count < len(steps_m) / 4))


def _deviates_from_north(route_m: np.ndarray) -> bool:
    """Return whether a straight route (N, 2) leads in another direction than north."""
    offsets_m = route_m - route_m[0]
    east_m, north_m = offsets_m[np.linalg.norm(offsets_m, axis=1).argmax()]
    deviation_deg = abs(np.degrees(np.arctan2(east_m, north_m)))
    is_moving = np.hypot(east_m, north_m) > _GPS_ERROR_M
    return bool(is_moving and deviation_deg > _MAX_NORTHWARD_DEVIATION_DEG)
