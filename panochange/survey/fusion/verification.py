"""Verification of a photo's change against the scans, and of a scan's class against the photos."""

import math
from collections import Counter
from typing import NamedTuple

import cv2
import numpy as np

from ...clouds.cloud import subsample_rows
from ...clouds.color import ColorMetric, compute_color_distance, compute_color_features
from ...clouds.rendering.depth import compare_ranges
from ...clouds.rendering.panorama import CloudPanorama, render_panorama
from ...clouds.rendering.zbuffer import Viewport
from ...geometry.camera import Camera
from ...geometry.pose import Pose
from ...labels import ALL_CLASSES, DepthChange
from .frames import ObservedRegion, PhotoSurvey, PosedFrame, ScanReader

MAX_RANGE_M = 30.0
_VIEW_SIZE_PX = 64
_FIELD_OF_VIEW_DEG = (12.0, 120.0)
_CONTEXT_FACTOR = 1.3  # the view extends this far beyond its target
_MIN_COVERAGE = 0.5  # the fraction of a region's pixels that must show a scanned surface
_DEPTH_TOLERANCE_M, _RELATIVE_DEPTH_TOLERANCE = 0.4, 0.05  # allows for unremoved drift
_SURFACE_DEPTH_M = 1.0
_MIN_SURFACE_FRACTION = 0.15
# Stricter than the metric for change: only nearly equal colors refute a detection.
_EQUALITY_METRIC = ColorMetric(threshold=0.2, brightness_weight=0.6)
_POSE_ERROR_DEG = 0.7
_SAMPLE_OFFSETS = np.array([(row, column) for row in (0, -1, 1) for column in (0, -1, 1)])
_CLASS_FRAME_COUNT = 3
_MIN_CLASS_DISTANCE_M = 3.0  # a nearer object is cut off, or behind the ego vehicle
_MIN_VISIBLE_FRACTION = 0.3
_MIN_CLASS_CELL_COUNT = 6  # a class map is too coarse for an object that covers fewer cells


class RangeMeasurement(NamedTuple):
    """The scanned surfaces behind the pixels of one observed region.

    Attributes:
        xyz: (N, 3) points of the surface that the region most likely shows.
        range_m: That surface's distance from the camera.
        moved_fraction: Of the pixels, those whose range differs between the two scans.
        explained_fraction: Those whose surface is unchanged, and is either occluded in the other
            date's photo or has the same color there.
    """

    xyz: np.ndarray
    range_m: float
    moved_fraction: float
    explained_fraction: float


def measure_region(
    region: ObservedRegion,
    photos: PhotoSurvey,
    read_scan: ScanReader,
    range_limits_m: tuple[float, float],
) -> RangeMeasurement | None:
    """Project both scans into a region of a photo.

    Args:
        region: The region.
        photos: The survey that it is from.
        read_scan: The source of points.
        range_limits_m: The interval in which the photos alone locate the change.

    Returns:
        None if the scan does not cover the region, or has no surface within the limits.
    """
    frame, origin = region.frame, region.frame.pose.position
    viewport = _aim_viewport(origin, region.rays)
    view, xyz = _render_scan(read_scan, frame.date, viewport)
    x, y, range_m = viewport.project_vectors(region.rays @ viewport.pose.rotation)
    if np.isnan(range_m).any():  # wider than a pinhole view, so not an effect of parallax
        return None
    mask = np.zeros(viewport.shape, np.uint8)
    cv2.fillConvexPoly(mask, cv2.convexHull(np.column_stack([x, y]).astype(np.int32)), 1)
    is_inside = mask[view.valid] > 0
    if is_inside.sum() < _MIN_COVERAGE * mask.sum():
        return None
    points, ranges_m = xyz[view.index[view.valid]], view.range_m[view.valid]
    is_surface = _select_surface(ranges_m, is_inside, range_limits_m)
    if is_surface.sum() < _MIN_SURFACE_FRACTION * mask.sum():
        return None

    other_view, _ = _render_scan(read_scan, 1 - frame.date, viewport)
    tolerances = _DEPTH_TOLERANCE_M, _RELATIVE_DEPTH_TOLERANCE
    depth_change = compare_ranges(view.range_m, other_view.range_m, *tolerances, mark_edges=True)
    is_covered, is_missing = (
        depth_change[view.valid] == label for label in (DepthChange.ADDED, DepthChange.REMOVED)
    )
    is_explained = np.zeros(len(points), bool)
    if other_frame := photos.get_frame(frame.result, 1 - frame.date):
        vectors = points[is_inside] - other_frame.pose.position
        other_viewport = _aim_viewport(other_frame.pose.position, vectors)
        occlusion, _ = _render_scan(read_scan, other_frame.date, other_viewport)
        is_occluded = occlusion.find_visible_pixels(points) < 0
        is_occluded &= np.isfinite(other_viewport.project_points(points)[1])
        is_equal = _compare_colors(photos, (frame, other_frame), points, ~is_inside & ~is_occluded)
        is_missing &= ~is_occluded  # the other scan has a shadow there too
        is_explained = (is_occluded | is_equal) & ~is_covered & ~is_missing
    return RangeMeasurement(
        points[is_surface],
        float(np.median(ranges_m[is_surface])),
        float((is_covered | is_missing)[is_inside].mean()),
        float(is_explained[is_inside].mean()),
    )


def count_class_votes(
    xyz: np.ndarray, date: int, photos: PhotoSurvey, read_scan: ScanReader
) -> Counter[str]:
    """Return the classes of the cells that show (N, 3) points in the nearest frames of `date`."""
    xyz, center = subsample_rows(xyz, 500), xyz.mean(axis=0)
    votes, frame_count = Counter[str](), 0
    for frame in photos.find_frames(center, date, MAX_RANGE_M / 2):
        if frame_count == _CLASS_FRAME_COUNT or (classes := photos.read_classes(frame)) is None:
            break
        cells, range_m = Viewport(frame.pose, classes.shape, frame.camera).project_points(xyz)
        is_used = (range_m > _MIN_CLASS_DISTANCE_M) & (classes.ravel()[cells] < len(ALL_CLASSES))
        if is_used.mean() < 0.5 or len(np.unique(cells[is_used])) < _MIN_CLASS_CELL_COUNT:
            continue
        frame_count += 1
        viewport = _aim_viewport(frame.pose.position, xyz - frame.pose.position)
        is_used &= _render_scan(read_scan, date, viewport)[0].find_visible_pixels(xyz) >= 0
        if is_used.mean() >= _MIN_VISIBLE_FRACTION:
            votes.update(ALL_CLASSES[index] for index in classes.ravel()[cells[is_used]])
    return votes


def _aim_viewport(origin: np.ndarray, vectors: np.ndarray) -> Viewport:
    """Return a small pinhole view from `origin` that contains (N, 3) directions, if one can."""
    rays = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
    east, north, up = axis = rays.min(axis=0) + rays.max(axis=0)
    angles_rad = math.atan2(east, north), math.atan2(up, math.hypot(east, north))
    cosine = (rays @ axis).min() / max(np.linalg.norm(axis), 1e-9)
    span_deg = 2 * _CONTEXT_FACTOR * math.degrees(math.acos(np.clip(cosine, -1, 1)))
    shape = _VIEW_SIZE_PX, _VIEW_SIZE_PX
    camera = Camera.from_perspective(shape, float(np.clip(span_deg, *_FIELD_OF_VIEW_DEG)))
    return Viewport(Pose.from_angles(origin, *np.degrees(angles_rad)), shape, camera)


def _render_scan(
    read_scan: ScanReader, date: int, viewport: Viewport
) -> tuple[CloudPanorama, np.ndarray]:
    """Return a view of the scan within MAX_RANGE_M, and the (N, 3) points that it indexes."""
    rays = viewport.pose.rotate_to_world(viewport.camera.compute_rays((8, 8)).reshape(-1, 3))
    reach = np.vstack([MAX_RANGE_M * rays[:, :2], (0, 0)])
    margin_m = 2 * MAX_RANGE_M * math.radians(viewport.camera.span_deg) / 8
    bounds = np.array([reach.min(axis=0) - margin_m, reach.max(axis=0) + margin_m])
    cloud = read_scan(date, viewport.pose.position[:2] + bounds.clip(-MAX_RANGE_M, MAX_RANGE_M))
    return render_panorama(cloud, viewport.pose, viewport.shape, viewport.camera), cloud.xyz


def _select_surface(
    ranges_m: np.ndarray, is_inside: np.ndarray, limits_m: tuple[float, float]
) -> np.ndarray:
    """Return the region's pixels in the most populated range interval within the limits.

    An upright object concentrates its pixels at one range, whereas the ground spreads them.
    """
    is_candidate = is_inside & (ranges_m > limits_m[0]) & (ranges_m < limits_m[1])
    if not len(starts_m := np.sort(ranges_m[is_candidate])):
        return is_candidate
    stops_m = starts_m * (1 + _RELATIVE_DEPTH_TOLERANCE) + _SURFACE_DEPTH_M
    best = (np.searchsorted(starts_m, stops_m) - np.arange(len(starts_m))).argmax()
    return is_candidate & (ranges_m >= starts_m[best]) & (ranges_m < stops_m[best])


def _compare_colors(
    photos: PhotoSurvey,
    frames: tuple[PosedFrame, PosedFrame],
    points: np.ndarray,
    is_context: np.ndarray,
) -> np.ndarray:
    """Return which (N, 3) points have equal colors in both frames, after removing a color cast.

    The second frame is sampled around each point, since a pose is only accurate to a few pixels.
    """
    features, is_valid = [], np.ones(len(points), bool)
    for frame, offsets in zip(frames, (_SAMPLE_OFFSETS[:1], _SAMPLE_OFFSETS), strict=True):
        if (photo := photos.read_photo(frame)) is None:
            return np.zeros(len(points), bool)
        viewport = Viewport(frame.pose, photo.rgb.shape, photo.camera)
        pixels, range_m = viewport.project_points(points)
        is_valid &= np.isfinite(range_m) & (photo.valid is None or photo.valid.ravel()[pixels])
        offsets_px = np.rint(offsets * viewport.pixels_per_turn * _POSE_ERROR_DEG / 360).astype(int)
        coordinates = np.column_stack(np.divmod(pixels, viewport.shape[1])) + offsets_px[:, None]
        rows, columns = coordinates.clip(0, np.subtract(viewport.shape, 1)).reshape(-1, 2).T
        features.append(
            compute_color_features(photo.rgb[rows, columns]).reshape(len(offsets), -1, 4)
        )
    differences = features[0] - features[1]
    if (is_context := is_context & is_valid).any():
        differences -= np.median(differences[0, is_context], axis=0)
    return is_valid & (compute_color_distance(differences, _EQUALITY_METRIC).min(axis=0) < 1)
