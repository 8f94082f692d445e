"""Combines the volume network's objects with the changes that the image method's regions give."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from ....geometry.camera import Camera
from ....labels import DEBRIS, TRANSIENT_CLASSES, RegionKind
from ....results.regions import Region
from ..association import MAX_RANGE_M
from ..bundle_adjustment import AdjustedPose
from ..tracks import Cylinder, Track
from ..verification import TrackedChange, is_building, is_occluded
from ..views import Detection, View, compute_bounding_box
from .detection import VolumeObject, detect_objects
from .sampling import VIEW_COUNT
from .tiles import Tile

# Chosen on the simulated drives of seeds 100 and 101.
_MIN_SCORE, _MIN_CONFIRMED_SCORE = 0.55, 0.3  # without and with a change from regions nearby
_MIN_UNCONFIRMED_CONFIDENCE = 0.8  # of a change from regions in which the network finds nothing
_MERGE_DISTANCE_M = 1.5
_POSITION_SIGMA_M = 0.3


def add_volume_changes(
    changes: Sequence[TrackedChange],
    views: Sequence[View],
    tiles: Sequence[Tile],
    poses: Mapping[int, AdjustedPose],
    ignored_classes: Sequence[str] = (),
) -> list[TrackedChange]:
    """Return one change per object. Where both sources find one, the network's is more precise.

    Args:
        changes: The changes that the regions give.
        views: Both views of every pair.
        tiles: Where to run the network.
        poses: The adjusted poses, by frame index.
        ignored_classes: The classes whose changes are discarded.
    """
    small = [c for c in changes if not (c.is_transient or is_building(c.tracks[0]))]
    debris = [change for change in small if change.tracks[0].class_name == DEBRIS]
    found = [
        change
        for item in detect_objects(tiles, poses)
        if item.score >= (_MIN_CONFIRMED_SCORE if _is_near(item.cylinder, small) else _MIN_SCORE)
        and (change := _build_change(item, views, _is_near(item.cylinder, debris)))
        and change.tracks[0].class_name not in ignored_classes
    ]

    def is_superseded(change: TrackedChange) -> bool:
        center = change.cylinder.sample_points().mean(axis=0)
        # The network was not trained on debris, and does not report what moves.
        is_weak = change.confidence < _MIN_UNCONFIRMED_CONFIDENCE
        is_weak = is_weak and change not in debris and not change.is_transient
        return _is_near(change.cylinder, found) or (
            is_weak and any(tile.contains_point(center) for tile in tiles)
        )

    moving = [
        c for c in changes if c.is_transient and c.tracks[0].class_name not in TRANSIENT_CLASSES
    ]
    superseded = set(filter(is_superseded, small + moving))
    return [change for change in changes if change not in superseded] + found


def _is_near(cylinder: Cylinder, changes: Sequence[TrackedChange]) -> bool:
    return any(
        math.hypot(cylinder.x - change.cylinder.x, cylinder.y - change.cylinder.y)
        < _MERGE_DISTANCE_M
        for change in changes
    )


def _build_change(
    item: VolumeObject, views: Sequence[View], is_debris: bool
) -> TrackedChange | None:
    """Describe an object as a track of its projections; None if a date has no view of it."""
    cylinder, points = item.cylinder, item.cylinder.sample_points()
    exists = [probability >= min(0.5, max(item.existence)) for probability in item.existence]
    kind = RegionKind.CHANGED if all(exists) else (RegionKind.REMOVED, RegionKind.ADDED)[exists[1]]
    nearest: tuple[list[View], list[View]] = [], []
    qualities = {}
    for view in views:
        range_m = math.dist(view.estimate.pose.position[:2], points[0, :2])
        if view.estimate.is_refined and range_m < MAX_RANGE_M:
            in_view, clear = view.compute_visible_shares(points)
            qualities[view] = float(in_view + clear) / range_m
    for view in sorted(qualities, key=qualities.__getitem__, reverse=True):
        if qualities[view] and len(nearest[view.date]) < VIEW_COUNT:
            nearest[view.date].append(view)
    if not all(nearest):
        return None
    before, after = (
        DEBRIS if is_debris and exists[date] else _vote_class(nearest[date], points, exists[date])
        for date in range(2)
    )
    earlier_views = {view.pair_index: view for view in views if view.date == 0}
    observations = []
    for view in nearest[exists.index(True)]:
        earlier_view = earlier_views[view.pair_index]
        region = _build_region(cylinder, earlier_view, kind, before, after)
        rays = cylinder.compute_outline_rays(view.estimate.pose)
        box = compute_bounding_box(cylinder.project_outline(earlier_view), view.camera.wraps)
        observations.append((view, Detection(-1, region, (before, after)[view.date], rays, box)))
    track = Track(cylinder, _POSITION_SIGMA_M, observations, item.score, 0, len(observations), True)
    if is_occluded(track, [view for view in views if view.date != track.date]):
        return None
    confidence = float(np.interp(item.score, (_MIN_CONFIRMED_SCORE, 1), (0.5, 1)))
    return TrackedChange(
        [track], kind.value, (before, after), track.class_name == "person", confidence
    )


def _vote_class(views: Sequence[View], points: np.ndarray, exists: bool) -> str | None:
    """Return the class at (K, 3) points: that of the object, or else that of the background."""
    votes = Counter(name for view in views for name in view.list_classes(points))
    if exists:  # a class map is too coarse for a thin object
        majority = (name for name in ("vegetation", "person") if 2 * votes[name] > votes.total())
        return next(majority, "furniture")
    return max(("ground", "building", "vegetation", "sky"), key=votes.__getitem__)


def _build_region(
    cylinder: Cylinder, view: View, kind: str, before: str | None, after: str | None
) -> Region:
    """Return a region without an outline, in the direction of `cylinder` from `view`."""
    center = view.estimate.pose.transform_to_camera(cylinder.sample_points().mean(axis=0))
    x_deg, y_deg = Camera().project(center[None], (180, 360))
    return Region((), 0, float(x_deg[0]) - 180, 90 - float(y_deg[0]), 0, 0, 1, kind, before, after)
