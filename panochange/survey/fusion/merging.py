"""Associates the changes that photos and scans found, and completes each from the other source."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from ...clouds.changes import ScanChange
from ...clouds.cloud import CoordinateFrame
from ...labels import TRANSIENT_CLASSES, RegionKind
from ...progress import track_progress
from ...results.located_changes import LocatedChange
from .frames import ObservedRegion, PhotoSurvey, ScanReader
from .verification import MAX_RANGE_M, count_class_votes, measure_region

logger = logging.getLogger(__name__)

_MAX_REGION_COUNT = 3  # per photo change, best first
# A match's score is its mean intersection over union in the photos, plus a term for the distance.
_MIN_MATCH_SCORE, _DISTANCE_WEIGHT, _DISTANCE_SCALE_M = 0.15, 0.25, 2.0
_MIN_POSITION_TOLERANCE_M, _RELATIVE_RANGE_TOLERANCE = 3.0, 0.3
_ANGULAR_MARGIN_RAD = math.radians(1)  # on each side of a box, for the error of a pose
_MIN_EXPLAINED_FRACTION = 0.8
_MAX_REPAINTED_MOVED_FRACTION = 0.1
_MIN_SURFACE_ERROR_M = 0.3
_MIN_CLASS_VOTE_FRACTION = 0.6


def merge_changes(
    photo_changes: Sequence[LocatedChange],
    scan_changes: Sequence[tuple[LocatedChange, ScanChange]],
    photos: PhotoSurvey,
    read_scan: ScanReader,
    scan_frame: CoordinateFrame,
) -> list[LocatedChange]:
    """Return one record per real change.

    Args:
        photo_changes: The records of the photo survey.
        scan_changes: The records of the scan survey, each with its points.
        photos: The posed frames.
        read_scan: The source of points.
        scan_frame: The coordinate frame of the earlier scan's files.
    """
    tree = KDTree(np.reshape([change.position[:2] for _, change in scan_changes], (-1, 2)))
    matches: defaultdict[int, list[tuple[float, LocatedChange]]] = defaultdict(list)
    merged, refuted_count = [], 0
    for record in track_progress(photo_changes, "Projecting scans into photos"):
        regions, xy = _list_regions(record, photos), photos.convert_to_scan(*_get_degrees(record))
        center = regions[0].frame.pose.position[:2] if regions else xy
        nearby = tree.query_ball_point(center, MAX_RANGE_M) if np.isfinite(center).all() else []
        scores = {
            index: _score_match(record, xy, regions, scan_changes[index][1]) for index in nearby
        }
        best = max(sorted(scores), key=scores.__getitem__, default=None)
        if best is not None and scores[best] >= _MIN_MATCH_SCORE:
            matches[best].append((scores[best], record))
        elif located := _apply_ranges(record, xy, regions, photos, read_scan, scan_frame):
            merged.append(located)
        else:
            refuted_count += 1
    if refuted_count:
        logger.info("%d changes in the photos are only occlusion or parallax", refuted_count)
    for index, (record, change) in enumerate(track_progress(scan_changes, "Classifying in photos")):
        record = _apply_photo_classes(record, change, photos, read_scan)
        partners = [partner for _, partner in sorted(matches[index], key=lambda match: -match[0])]
        merged.append(_combine_records(record, partners) if partners else record)
    return merged


def _get_degrees(record: LocatedChange) -> tuple[float | None, float | None]:
    return record.longitude, record.latitude


def _list_regions(record: LocatedChange, photos: PhotoSurvey) -> list[ObservedRegion]:
    """Return a photo change's best regions, in frames of a date at which its object exists."""
    date, regions = int(record.kind == RegionKind.ADDED), []
    for observation in record.observations:
        if region := photos.get_region(observation, date) or photos.get_region(
            observation, 1 - date
        ):
            regions.append(region)
        if len(regions) == _MAX_REGION_COUNT:
            break
    return regions


def _compute_position_tolerance_m(record: LocatedChange, range_m: float) -> float:
    """Return how far a photo change's object can be from its position, at a range from a camera."""
    if record.width_m is None:  # its range was assumed
        return math.inf
    error_m = max(_MIN_POSITION_TOLERANCE_M, 2 * (record.position_error_m or 0))
    return max(error_m, _RELATIVE_RANGE_TOLERANCE * range_m) + record.width_m / 2


def _score_match(
    record: LocatedChange, xy: np.ndarray, regions: Sequence[ObservedRegion], change: ScanChange
) -> float:
    """Return how well a scan change explains a photo change at the (2,) position `xy`."""
    if {record.kind, change.kind} == {RegionKind.ADDED, RegionKind.REMOVED}:
        return 0.0
    distance_m = float(np.nan_to_num(np.linalg.norm(change.xyz[:, :2] - xy, axis=1).min(), nan=1e9))
    score = 0.0
    if record.transient == change.is_transient:
        score = _DISTANCE_WEIGHT * math.exp(-((distance_m / _DISTANCE_SCALE_M) ** 2))
    for frame, rays in regions:
        if distance_m < _compute_position_tolerance_m(
            record, math.dist(xy, frame.pose.position[:2])
        ):
            points = (change.xyz0, change.xyz1)[frame.date]
            vectors = (points if len(points) else change.xyz) - frame.pose.position
            score += _compute_angular_iou(rays, vectors) / len(regions)
    return score


def _compute_angular_box(vectors: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the (2, 2) bounds of bearing, relative to `reference`, and elevation in radians."""
    east, north, up = vectors.T
    bearing = np.angle((north + 1j * east) * complex(reference[1], -reference[0]))
    angles = np.array([bearing, np.arctan2(up, np.hypot(east, north))])
    return np.array([angles.min(axis=1), angles.max(axis=1)])


def _compute_angular_iou(vectors0: np.ndarray, vectors1: np.ndarray) -> float:
    """Return the intersection over union of the angular boxes of two sets of (N, 3) directions."""
    margins = np.array([[-_ANGULAR_MARGIN_RAD], [_ANGULAR_MARGIN_RAD]])
    box0, box1 = (
        _compute_angular_box(v, vectors0.mean(axis=0)) + margins for v in (vectors0, vectors1)
    )
    intersection = (np.minimum(box0[1], box1[1]) - np.maximum(box0[0], box1[0])).clip(0).prod()
    areas = (box0[1] - box0[0]).prod() + (box1[1] - box1[0]).prod()
    return float(intersection / (areas - intersection))


def _apply_ranges(
    record: LocatedChange,
    xy: np.ndarray,
    regions: Sequence[ObservedRegion],
    photos: PhotoSurvey,
    read_scan: ScanReader,
    scan_frame: CoordinateFrame,
) -> LocatedChange | None:
    """Locate a change that only the photos found on a scanned surface; None if it is refuted."""
    measured = []
    for region in regions:
        range_m = math.dist(xy, region.frame.pose.position[:2])
        tolerance_m = _compute_position_tolerance_m(record, range_m)
        limits_m = range_m - tolerance_m, range_m + tolerance_m
        if ranges := measure_region(region, photos, read_scan, limits_m):
            measured.append((region, ranges))
    if not measured:
        return record
    if min(ranges.explained_fraction for _, ranges in measured) >= _MIN_EXPLAINED_FRACTION:
        return None
    if record.transient:  # it need not have been there during the scan
        return record
    centers = np.array([np.median(ranges.xyz, axis=0) for _, ranges in measured])
    distances_m = np.linalg.norm(centers[:, None, :2] - centers[:, :2], axis=2)
    medoid = distances_m.sum(axis=1).argmin()
    (region, ranges), center = measured[medoid], centers[medoid]
    width_m, height_m = ranges.range_m * np.ptp(
        _compute_angular_box(region.rays, region.rays.mean(axis=0)), axis=0
    )
    longitude, latitude = photos.convert_to_wgs84(center)
    x, y, z = scan_frame.to_file(np.r_[center[:2], ranges.xyz[:, 2].min()]).round(3).tolist()
    record = replace(
        record,
        longitude=longitude,
        latitude=latitude,
        xyz=(x, y, z),
        position_error_m=math.hypot(_MIN_SURFACE_ERROR_M, np.median(distances_m[medoid])),
        width_m=float(width_m),
        height_m=float(height_m),
    )
    if max(ranges.moved_fraction for _, ranges in measured) > _MAX_REPAINTED_MOVED_FRACTION:
        return record
    name = (record.class_before, record.class_after)[region.frame.date]
    return replace(record, kind=RegionKind.CHANGED, class_before=name, class_after=name)


def _apply_photo_classes(
    record: LocatedChange, change: ScanChange, photos: PhotoSurvey, read_scan: ScanReader
) -> LocatedChange:
    """Replace the classes that a scan change's shape suggests by those that the photos agree on."""
    names = [record.class_before, record.class_after]
    for date, xyz in enumerate((change.xyz0, change.xyz1)):
        if not len(xyz):
            continue
        votes = count_class_votes(xyz, date, photos, read_scan)
        for name, count in votes.most_common(1):
            # Where a vehicle or a person has moved on, the photo shows the background.
            is_background = name in ("sky", "ground") or (
                names[date] in TRANSIENT_CLASSES and name in ("building", "vegetation")
            )
            if count >= _MIN_CLASS_VOTE_FRACTION * votes.total() and not is_background:
                names[date] = name
    transient = set(names) <= {None, *TRANSIENT_CLASSES}
    return replace(record, class_before=names[0], class_after=names[1], transient=transient)


def _combine_records(record: LocatedChange, partners: Sequence[LocatedChange]) -> LocatedChange:
    """Return a scan's record with the id, crops and observations of its photo changes.

    The id is that of the best one, so that its review survives when scans are added to a survey.
    """
    best = partners[0]
    by_result = {o.result: o for partner in reversed(partners) for o in partner.observations}
    results = dict.fromkeys(o.result for partner in partners for o in partner.observations)
    return replace(
        record,
        id=best.id,
        source="both",
        confidence=1 - (1 - record.confidence) * (1 - best.confidence),
        observation_count=len(results) + record.observation_count,
        observations=(*(by_result[result] for result in results), *record.observations),
        crop_before=best.crop_before or record.crop_before,
        crop_after=best.crop_after or record.crop_after,
    )
