"""Looks for a track's object in other frames, by normalized cross-correlation at its position."""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from .association import MAX_RANGE_M
from .tracks import Cylinder, Track
from .views import View

_TEMPLATE_SAMPLE_COUNT = 500
_MIN_TEMPLATE_SIDE = 6
_TEMPLATE_MARGIN_M = 0.05
_SEARCH_RADIUS_M = 0.25
_TEMPLATE_COUNT = 3
_MIN_CLEAR_SHARE = 0.5
_MAX_VIEW_ANGLE_DEG = 60.0
_SWEEP_RANGES_M = np.geomspace(3.0, 18.0, 24)
_MAX_SWEEP_GROUND_RATIO = 1.2  # any farther, and the object would extend below the ground
_SWEEP_VIEW_COUNT = 2
_MIN_SWEEP_CORRELATION = 0.6
_SWEEP_RELATIVE_SIGMA = 0.1


def measure_correlations(track: Track, views: Sequence[View]) -> tuple[float | None, float | None]:
    """Return how well a track's object is found in its own date's frames and in the other's.

    Args:
        track: The object.
        views: The views of both dates.

    Returns:
        For each of the two dates, the mean over the track's best observations of the highest
        correlation in any other frame; None if no frame has a clear view from a similar angle.
    """
    cylinder, points = track.cylinder, track.cylinder.sample_points()
    shape, search_shape, steps_m = _plan_patches(cylinder)
    candidates = {
        view.frame_index: (view, _sample_patch(view, cylinder, search_shape, steps_m))
        for view in views
        if view.rgb is not None
        and view.estimate.is_refined
        and math.dist(view.estimate.pose.position[:2], points[0, :2]) < MAX_RANGE_M
        and view.compute_visible_shares(points)[1] >= _MIN_CLEAR_SHARE
    }
    correlations: tuple[list[float], list[float]] = [], []
    for source, _ in track.observations[:_TEMPLATE_COUNT]:
        if source.rgb is None or not source.estimate.is_refined:
            continue
        template = _sample_patch(source, cylinder, shape, steps_m)
        best: dict[bool, float] = {}
        for view, patch in candidates.values():
            cosine = _get_direction(source, cylinder) @ _get_direction(view, cylinder)
            is_similar_angle = cosine > math.cos(math.radians(_MAX_VIEW_ANGLE_DEG))
            if is_similar_angle and view.frame_index != source.frame_index:
                value = _correlate_patches(patch, template)
                is_other_date = view.date != source.date
                best[is_other_date] = max(value, best.get(is_other_date, -1.0))
        for is_other_date, value in best.items():
            correlations[is_other_date].append(value)
    same_date, other_date = (float(np.mean(values)) if values else None for values in correlations)
    return same_date, other_date


def refine_range(track: Track, views: Sequence[View]) -> Track:
    """Return a single detection's track at the range where its neighboring frames match it best.

    The track is returned unchanged if they match at no range.
    """
    source = track.observations[0][0]
    origin = source.estimate.pose.position
    neighbors = {
        view.frame_index: view
        for view in views
        if view.date == source.date and view.rgb is not None and view.estimate.is_refined
    }
    if neighbors.pop(source.frame_index, None) is None:
        return track
    nearest = sorted(neighbors.values(), key=lambda v: math.dist(v.estimate.pose.position, origin))
    x, y, bottom_z, top_z, radius_m = track.cylinder
    initial_range_m = math.hypot(x - origin[0], y - origin[1])
    max_range_m = _MAX_SWEEP_GROUND_RATIO * initial_range_m if track.has_range else math.inf
    best_correlation, best_track = _MIN_SWEEP_CORRELATION, track
    for range_m in _SWEEP_RANGES_M[max_range_m >= _SWEEP_RANGES_M]:
        scale, center = range_m / initial_range_m, origin[[0, 1, 2, 2]]
        coordinates = center + scale * (np.array([x, y, bottom_z, top_z]) - center)
        cylinder = Cylinder(*map(np.asarray, (*coordinates, radius_m * scale)))
        shape, search_shape, steps_m = _plan_patches(cylinder)
        template = _sample_patch(source, cylinder, shape, steps_m)
        correlations = [
            _correlate_patches(_sample_patch(view, cylinder, search_shape, steps_m), template)
            for view in nearest[:_SWEEP_VIEW_COUNT]
        ]
        if correlations and (correlation := float(np.mean(correlations))) > best_correlation:
            sigma_m = _SWEEP_RELATIVE_SIGMA * range_m
            best_track = replace(track, cylinder=cylinder, position_sigma_m=sigma_m, has_range=True)
            best_correlation = correlation
    return best_track


def _plan_patches(cylinder: Cylinder) -> tuple[list[int], list[int], tuple[float, float]]:
    """Return the shapes of a template and of a search window, and a sample's size in meters."""
    width_m = 2 * (float(cylinder.radius_m) + _TEMPLATE_MARGIN_M)
    height_m = float(cylinder.top_z - cylinder.bottom_z) + 2 * _TEMPLATE_MARGIN_M
    step_m = math.sqrt(width_m * height_m / _TEMPLATE_SAMPLE_COUNT)
    shape = [max(_MIN_TEMPLATE_SIDE, round(side_m / step_m)) for side_m in (height_m, width_m)]
    steps_m = height_m / shape[0], width_m / shape[1]
    margins = [math.ceil(_SEARCH_RADIUS_M / step) for step in steps_m]
    return shape, [side + 2 * margin for side, margin in zip(shape, margins, strict=True)], steps_m


def _correlate_patches(window: np.ndarray, template: np.ndarray) -> float:
    """Return the highest correlation. OpenCV gives 1 for a uniform template, so that is 0 here."""
    if (template == template[0, 0]).all():
        return 0.0
    return float(cv2.matchTemplate(window, template, cv2.TM_CCOEFF_NORMED).max())


def _get_direction(view: View, cylinder: Cylinder) -> np.ndarray:
    """Return the (2,) horizontal unit vector from a camera to a cylinder."""
    vector = np.array([cylinder.x, cylinder.y]) - view.estimate.pose.position[:2]
    return vector / max(math.hypot(*vector), 1e-6)


def _sample_patch(
    view: View, cylinder: Cylinder, shape: Sequence[int], steps_m: Sequence[float]
) -> np.ndarray:
    """Return the image on the vertical plane through a cylinder's axis that faces the camera."""
    assert view.rgb is not None
    down_m, right_m = (
        (np.arange(count) - (count - 1) / 2) * step
        for count, step in zip(shape, steps_m, strict=True)
    )
    east, north = _get_direction(view, cylinder)
    center = np.array([cylinder.x, cylinder.y, (cylinder.bottom_z + cylinder.top_z) / 2])
    points = center + right_m[:, None] * (north, -east, 0) - down_m[:, None, None] * (0, 0, 1)
    vectors = view.estimate.pose.transform_to_camera(points).astype(np.float32)
    x, y = (np.float32(values - 0.5) for values in view.camera.project(vectors, view.rgb.shape))
    border = cv2.BORDER_WRAP if view.camera.wraps else cv2.BORDER_REPLICATE
    return cv2.remap(view.rgb, x, y, cv2.INTER_LINEAR, borderMode=border)
