"""Decides from the frames of both dates which tracks are changes, and of which kind."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ...labels import DEBRIS, TRANSIENT_CLASSES, RegionKind
from .appearance import measure_correlations, refine_range
from .association import MAX_RANGE_M, associate_detections
from .tracks import Cylinder, Track
from .views import Detection, View

_MIN_CONFIDENCE = 0.5
_MIN_SIZE_M = 0.35
_MIN_MOVING_MISS_COUNT = 1.0
_MAX_MOVING_RANGE_M = 15.0
_MIN_MOVING_SIZE_M = 0.8
_MIN_MOVING_CONFIDENCE = 0.8
_MIN_CLEAR_SHARE = 0.5
_MERGE_DISTANCE_M = 0.8
_SINGLE_FRAME_MERGE_DISTANCE_M = 2.0
_BUILDING_GAP_M = 3.0
_MIN_BUILDING_SIZE_M = 4.0
_BUILDING_CLASSES = ("building", DEBRIS)
_IMMOBILE_CLASSES = (*_BUILDING_CLASSES, "vegetation", "sky", "ground")


class _LogOdds:
    """The weights of the evidence for a change, set by hand on simulated and real drives."""

    BIAS = -1.7
    PER_SUPPORT = 1.2
    PER_MISS = -0.12  # small, since the detector misses a small object in most frames
    PER_CORRELATION = 9.0  # in its own date's frames, minus in the other date's
    MAX_CORRELATION_GAIN = 0.25
    CHANCE_CORRELATION = 0.55
    DEFAULT_CORRELATION = 0.6  # where its own date's frames see it from very different angles
    FOUND_AT_OTHER_DATE = -4.0  # above MATCH_CORRELATION, with less than MIN_CORRELATION_GAIN
    MATCH_CORRELATION = 0.7
    MIN_CORRELATION_GAIN = 0.05
    BACKGROUND_CLASS = -1.0  # changes of the sky or the ground are mostly lighting
    SINGLE_FRAME = -1.3  # its range was chosen to maximize the correlation
    MAX_SUPPORT = 4.0  # a detector's errors repeat, so more frames add no certainty


@dataclass(frozen=True, eq=False)
class TrackedChange:
    """One real change, in a segment's local axes.

    Attributes:
        tracks: The tracks that belong to it, best first.
        kind: A value of `RegionKind`.
        classes: The class at each date.
        is_transient: Whether it is a vehicle or a person, or moved during its drive.
        confidence: From 0 to 1.
    """

    tracks: list[Track]
    kind: str
    classes: tuple[str | None, str | None]
    is_transient: bool
    confidence: float

    @property
    def cylinder(self) -> Cylinder:
        """The position and the size."""
        return self.tracks[0].cylinder

    @property
    def anchor(self) -> tuple[View, Detection]:
        """The largest observation, which does not depend on the estimated poses."""
        return self.tracks[0].observations[0]

    @property
    def observations(self) -> list[tuple[View, Detection]]:
        """Each view that shows it, with the detection there."""
        return [observation for track in self.tracks for observation in track.observations]


def find_changes(views: Sequence[View]) -> list[TrackedChange]:
    """Return the changes that the views of a segment agree on."""
    views_by_date = [[view for view in views if view.date == date] for date in range(2)]
    scored = []
    for track in (
        track for date_views in views_by_date for track in associate_detections(date_views)
    ):
        if track.frame_count == 1 and track.neighbor_count and not _is_transient(track):
            track = refine_range(track, views)
        scored.append((compute_confidence(track, views), track))
    scored.sort(key=lambda item: -item[0])
    groups: list[tuple[float, list[Track]]] = []
    moving = []
    for confidence, track in scored:
        if confidence < _MIN_CONFIDENCE:
            if _is_moving(track):
                moving.append((confidence, track))
        elif not _is_transient(track) and is_occluded(track, views_by_date[1 - track.date]):
            continue
        elif group := next((g for _, g in groups if _is_same_object(g[0], track)), None):
            group.append(track)
        else:
            groups.append((confidence, [track]))
    changes = [_describe_change(group, score, _is_transient(group[0])) for score, group in groups]
    for confidence, track in moving:
        if not any(_is_same_object(change.tracks[0], track) for change in changes):
            changes.append(_describe_change([track], confidence, is_transient=True))
    return changes


def compute_confidence(track: Track, views: Sequence[View]) -> float:
    """Return the confidence, from 0 to 1, that a track is a stationary object of one date only."""
    if track.has_range and _get_size_m(track) < _MIN_SIZE_M:
        return 0.0
    if track.frame_count == 1 and not track.neighbor_count:
        return _MIN_CONFIDENCE  # no other frame can confirm or contradict it
    log_odds = (
        _LogOdds.BIAS
        + _LogOdds.PER_SUPPORT * min(track.support, _LogOdds.MAX_SUPPORT)
        + _LogOdds.PER_MISS * track.miss_count
        + _LogOdds.SINGLE_FRAME * (track.frame_count == 1)
        + _LogOdds.BACKGROUND_CLASS * (track.class_name in ("sky", "ground"))
    )
    if track.has_range and not _is_transient(track):
        same_date, other_date = measure_correlations(track, views)
        if other_date is not None:
            same_date = _LogOdds.DEFAULT_CORRELATION if same_date is None else same_date
            gain = max(same_date, _LogOdds.CHANCE_CORRELATION) - max(
                other_date, _LogOdds.CHANCE_CORRELATION
            )
            log_odds += _LogOdds.PER_CORRELATION * min(gain, _LogOdds.MAX_CORRELATION_GAIN)
            if other_date > _LogOdds.MATCH_CORRELATION and gain < _LogOdds.MIN_CORRELATION_GAIN:
                log_odds += _LogOdds.FOUND_AT_OTHER_DATE
    return 1 / (1 + math.exp(-log_odds))


def select_clearest_view(change: TrackedChange, views: Sequence[View], date: int) -> View | None:
    """Return the view that shows a change's position best at `date`; None without good poses."""
    anchor_view = change.anchor[0]
    if anchor_view.date == date:
        return anchor_view
    if not (anchor_view.estimate.is_refined and change.tracks[0].has_range):
        return None
    points = change.cylinder.sample_points()
    anchor_vector = points[0, :2] - anchor_view.estimate.pose.position[:2]

    def compute_quality(view: View) -> float:
        vector = points[0, :2] - view.estimate.pose.position[:2]
        if not view.estimate.is_refined or (range_m := math.hypot(*vector)) > MAX_RANGE_M:
            return 0.0
        in_view, clear = view.compute_visible_shares(points)
        cosine = vector @ anchor_vector / max(range_m * math.hypot(*anchor_vector), 1e-6)
        return float(
            (in_view + (0 if change.is_transient else 2 * clear)) * (2 + cosine) / (range_m + 5)
        )

    best = max((view for view in views if view.date == date), key=compute_quality)
    return best if compute_quality(best) > 0 else None


def _get_size_m(track: Track) -> float:
    return float(max(2 * track.cylinder.radius_m, track.cylinder.top_z - track.cylinder.bottom_z))


def _is_moving(track: Track) -> bool:
    """Return whether a confident detection on the ground is absent from the neighboring frames."""
    view, detection = track.observations[0]
    range_m = math.dist(view.estimate.pose.position[:2], (track.cylinder.x, track.cylinder.y))
    return (
        track.has_range
        and track.class_name not in _IMMOBILE_CLASSES
        and track.miss_count >= _MIN_MOVING_MISS_COUNT
        and range_m < _MAX_MOVING_RANGE_M
        and _get_size_m(track) >= _MIN_MOVING_SIZE_M
        and detection.region.confidence >= _MIN_MOVING_CONFIDENCE
    )


def _is_transient(track: Track) -> bool:
    return track.class_name in TRANSIENT_CLASSES


def is_occluded(track: Track, other_views: Sequence[View]) -> bool:
    """Return whether vehicles or people hide the track's position in all nearby other views."""
    points = track.cylinder.sample_points()
    shares = [
        view.compute_visible_shares(points)
        for view in other_views
        if math.dist(view.estimate.pose.position[:2], points[0, :2]) < MAX_RANGE_M
    ]
    clear_shares = [clear / in_view for in_view, clear in shares if in_view]
    return bool(clear_shares) and max(clear_shares) < _MIN_CLEAR_SHARE


def _is_same_object(first: Track, second: Track) -> bool:
    regions = {(view.pair_index, found.region_index) for view, found in first.observations}
    shared = sum((v.pair_index, found.region_index) in regions for v, found in second.observations)
    if 2 * shared >= len(second.observations):
        return True
    if _is_transient(first) != _is_transient(second):
        return False
    one, other = first.cylinder, second.cylinder
    distance_m = math.hypot(one.x - other.x, one.y - other.y)
    if is_building(first) and is_building(second):
        return distance_m < one.radius_m + other.radius_m + _BUILDING_GAP_M
    is_imprecise = min(first.frame_count, second.frame_count) == 1
    shares_frame = {v.frame_index for v, _ in first.observations} & {
        v.frame_index for v, _ in second.observations
    }
    if is_imprecise and not shares_frame and distance_m < _SINGLE_FRAME_MERGE_DISTANCE_M:
        return True
    # Furniture stands under trees and beside buildings, and is often classed as building.
    is_part = first.class_name == second.class_name and is_building(first) == is_building(second)
    radius_m = max(float(one.radius_m), float(other.radius_m))
    return distance_m < max(_MERGE_DISTANCE_M, is_part * radius_m)


def is_building(track: Track) -> bool:
    """Return whether a track is a building, or a part of one above the street's furniture."""
    estimate = track.observations[0][0].estimate
    top_m = track.cylinder.top_z - estimate.pose.position[2] + estimate.camera_height_m
    size_m = max(2 * track.cylinder.radius_m, top_m)
    return track.class_name in _BUILDING_CLASSES and bool(size_m > _MIN_BUILDING_SIZE_M)


def _describe_change(tracks: list[Track], confidence: float, is_transient: bool) -> TrackedChange:
    regions = [detection.region for track in tracks for _, detection in track.observations]
    dates = {track.date for track in tracks}
    kind = Counter(str(region.kind) for region in regions).most_common(1)[0][0]
    if len(dates) == 2:
        kind = RegionKind.CHANGED.value
    classes = [
        Counter(region.after if date else region.before for region in regions).most_common(1)[0][0]
        for date in range(2)
    ]
    for track in reversed(tracks):
        classes[track.date] = track.class_name
    return TrackedChange(tracks, kind, (classes[0], classes[1]), is_transient, confidence)
