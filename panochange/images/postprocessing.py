"""From a method's prediction to a `ChangeMap`: the mask, its regions, and the previews."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, chain, pairwise
from typing import Any

import cv2
import numpy as np

from ..geometry.camera import Camera, Shape, wrap_angle_deg
from ..geometry.raster import (
    ScaledMap,
    get_nearest_indices,
    label_components,
    resize_image,
    resize_nearest,
)
from ..labels import RegionKind
from ..results.change_map import ChangeMap, create_preview
from ..results.regions import Region, Ring, convert_to_ring, measure_regions, sort_regions
from .alignment.warping import transform_points, warp_image
from .cropping import get_band_shape, get_common_camera, paste_band, resample_to_camera
from .methods import ImagePrediction
from .pair import AlignedPair
from .reading import Photo
from .semantics import Segment, SemanticMaps, find_ignored_pixels, segment_changes

_SCORE_LEVEL_COUNT = 255  # enlarged scores are quantized, so that they compress well
_SPECK_MARGIN = 0.1  # of the threshold: how far a speck's score is moved to its other side
_RING_STEP_COUNT = 128  # per image side: the spacing at which rings are resampled to transfer them
_DEGREE_GRID_SHAPE = (180, 360)  # a full sphere in which one pixel is one degree
_MAX_TRANSFERRED_REGION_COUNT = 1000  # a noisy custom mask can have 100,000 components


@dataclass(frozen=True, eq=False)
class PairContext:
    """An aligned pair with the photos that it was resampled from.

    Attributes:
        photos: t0 and t1.
        cameras: Their cameras, from `resolve_cameras`.
        pair: Their aligned bands.
    """

    photos: tuple[Photo, Photo]
    cameras: tuple[Camera, Camera]
    pair: AlignedPair


def build_change_map(
    context: PairContext,
    prediction: ImagePrediction,
    semantics: SemanticMaps | None,
    *,
    method: str,
    threshold: float,
    min_area_share: float = 0.0,
    ignored_classes: tuple[str, ...] = (),
    details: dict[str, Any],
) -> ChangeMap:
    """Threshold a prediction and describe its regions.

    Everything is computed at the resolution at which t0 was decoded.

    Args:
        context: The compared pair.
        prediction: The method's output.
        semantics: The pair's classes; None gives connected components without classes.
        method: The method's name.
        threshold: The score above which a pixel is changed.
        min_area_share: Specks and holes below this share of the band's area are removed.
        ignored_classes: The classes whose changes are discarded.
        details: The value of `ChangeMap.details`.
    """
    pair, photo0, camera = context.pair, context.photos[0], context.cameras[0]
    score = prediction.score
    if semantics and ignored_classes and semantics.date_scores is None:
        is_ignored = find_ignored_pixels(semantics, ignored_classes)
        score = np.where(resize_nearest(is_ignored, score.shape), 0, score)
    if min_area_share:
        score = remove_specks(score, threshold, min_area_share * score.size)
    score, valid = _enlarge_score(score, pair.valid.shape) * pair.valid, pair.valid
    mask = (score > threshold) & valid

    segments: dict[int, Segment] = {}
    if semantics:
        coarse_mask = _downscale_by_maximum(mask, semantics.shape)
        coarse_labels, segments = segment_changes(semantics, coarse_mask, ignored_classes)
        if ignored_classes and semantics.date_scores is not None:
            ignored = [i for i, s in segments.items() if s.class_name in ignored_classes]
            is_kept = resize_nearest(~np.isin(coarse_labels, ignored), mask.shape)
            score, mask = score * is_kept, mask & is_kept
        labels = resize_nearest(coarse_labels, mask.shape) * mask
    else:
        labels = label_components(mask, pair.camera.wraps)
    if prediction.covisibility is not None:
        valid = valid & (resize_nearest(prediction.covisibility, mask.shape) | mask)
        score = score * valid

    score, valid, mask, labels = (
        paste_band(array, pair.camera, camera, photo0.rgb.shape)
        for array in (score, valid, mask, labels)
    )
    regions = _describe_regions(
        measure_regions(labels, score, threshold, camera, photo0.shape), segments, context
    )
    # `ChangeMap` enlarges a `ScaledMap` to an array when the field is first read.
    maps: list[Any] = [ScaledMap(values, photo0.shape) for values in (score, mask, valid)]
    scaled_score, scaled_mask, scaled_valid = maps
    return ChangeMap(
        scaled_score,
        scaled_mask,
        scaled_valid,
        threshold,
        camera,
        pair.alignment,
        regions,
        method,
        *_create_previews(context),
        share_by_class=_compute_class_shares(regions, scaled_valid.count_nonzero()),
        details=details,
        t1_camera=context.cameras[1],
        t1_shape=context.photos[1].shape,
    )


def remove_specks(score: np.ndarray, threshold: float, min_area_px: float) -> np.ndarray:
    """Return an (h, w) score map without the components and holes that are below `min_area_px`.

    Their scores are moved just to the other side of `threshold`.
    """
    cleaned, margin = score.copy(), _SPECK_MARGIN * abs(threshold)
    for inside, replacement in ((score > threshold, -margin), (score <= threshold, margin)):
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(inside.view(np.uint8))
        is_small = statistics[:, cv2.CC_STAT_AREA] < min_area_px
        if is_small[1:].any():
            cleaned[is_small[np.asarray(labels, np.int32)] & inside] = threshold + replacement
    return cleaned


def _enlarge_score(score: np.ndarray, shape: Shape) -> np.ndarray:
    max_score = math.ceil(score.max())
    if score.shape == shape or score.min() < 0 or not max_score:
        return resize_image(score, shape)
    levels = np.rint(score * (_SCORE_LEVEL_COUNT / max_score)).astype(np.uint8)
    return resize_image(levels, shape) * np.float32(max_score / _SCORE_LEVEL_COUNT)


def _downscale_by_maximum(mask: np.ndarray, shape: Shape) -> np.ndarray:
    """Return the smallest mask of `shape` that covers `mask` when `resize_nearest` enlarges it."""
    for axis, size in enumerate(shape):
        starts = np.searchsorted(get_nearest_indices(size, mask.shape[axis]), np.arange(size))
        mask = np.logical_or.reduceat(mask, starts, axis)
    return mask


def _describe_regions(
    regions: dict[int, Region], segments: dict[int, Segment], context: PairContext
) -> tuple[Region, ...]:
    """Return the regions with their kinds, classes and outlines in t1, largest first."""
    for label in regions.keys() & segments.keys():
        kind, before, after, *_ = segments[label]
        regions[label] = replace(regions[label], kind=kind, before=before, after=after)
    labels = [label for label, region in regions.items() if region.kind != RegionKind.REMOVED]
    labels = heapq.nlargest(_MAX_TRANSFERRED_REGION_COUNT, labels, lambda i: regions[i].area_px)
    if labels:
        transferred = _transfer_regions_to_t1(
            [regions[label] for label in labels], list(map(segments.get, labels)), context
        )
        regions.update(zip(labels, transferred, strict=True))
    return sort_regions(regions.values())


def _transfer_regions_to_t1(
    regions: list[Region], segments: list[Segment | None], context: PairContext
) -> Iterator[Region]:
    """Yield the regions with their outlines and directions in t1's own image."""
    (camera0, camera1), band = context.cameras, context.pair.camera
    shape0, shape1 = (photo.shape for photo in context.photos)
    angles = np.array([(180 + r.bearing_deg, 90 - r.elevation_deg) for r in regions])
    center_rays = Camera().unproject(angles[:, 0], angles[:, 1], _DEGREE_GRID_SHAPE)
    centers = np.stack(camera0.project(center_rays, shape0), axis=-1)
    # One array holds every region's center followed by its rings, to transform them at once.
    max_step = max(shape0) / _RING_STEP_COUNT
    paths = [
        [center[None], *(_subdivide_ring(np.array(ring) + 0.5, max_step) for ring in r.outline)]
        for center, r in zip(centers, regions, strict=True)
    ]
    bounds = list(pairwise(accumulate((sum(map(len, path)) for path in paths), initial=0)))
    x, y = np.vstack(list(chain.from_iterable(paths))).T
    rays = camera0.unproject(x, y, shape0)
    points = np.stack(band.project(rays, (1, 1)), axis=-1)
    for (start, stop), segment in zip(bounds, segments, strict=True):
        if segment:
            points[start:stop] = segment.undo_displacement(points[start:stop])
    x, y = transform_points(context.pair.alignment, band, points).T
    rays = band.unproject(x, y, (1, 1))
    points = np.stack(camera1.project(rays, shape1), axis=-1)
    x_deg, y_deg = Camera().project(rays, _DEGREE_GRID_SHAPE)
    for region, path, (start, _) in zip(regions, paths, bounds, strict=True):
        _, *rings = (points[i:j] for i, j in pairwise(accumulate(map(len, path), initial=start)))
        yield replace(
            region,
            outline_t1=tuple(part for ring in rings for part in _clip_ring(ring, camera1, shape1)),
            bearing_t1_deg=round(wrap_angle_deg(float(x_deg[start]) - 180), 2),
            elevation_t1_deg=round(90 - float(y_deg[start]), 2),
        )


def _subdivide_ring(ring: np.ndarray, max_step: float) -> np.ndarray:
    """Return an (N, 2) ring with points inserted, so that no edge exceeds `max_step`."""
    edges = np.concatenate([ring[1:], ring[:1]]) - ring
    counts = (np.abs(edges).max(axis=1) // max_step).astype(int) + 1
    steps = np.repeat(edges / counts[:, None], counts, axis=0)
    return ring[0] + steps.cumsum(axis=0) - steps


def _clip_ring(points: np.ndarray, camera: Camera, shape: Shape) -> list[Ring]:
    """Return an (N, 2) ring clipped to the image. One that crosses the seam becomes two."""
    parts, width = [points], float(shape[1])
    if camera.projection != "perspective":
        period = shape[1] * 360 / camera.span_deg
        width = min(width, period)
        if np.ptp(points[:, 0]) > period / 2:
            points[:, 0] = np.unwrap(points[:, 0], period=period)
            parts = [points + np.array([shift, 0]) for shift in (0, -period, period)]
    clipped = (
        part.clip(0, (width - 1, shape[0] - 1)).astype(np.int32)
        for part in parts
        if part[:, 0].max() >= 0 and part[:, 0].min() < width
    )
    return [convert_to_ring(cv2.approxPolyDP(part, 1.0, True)[:, 0]) for part in clipped]


def _compute_class_shares(regions: tuple[Region, ...], valid_count: int) -> dict[str, float]:
    areas: Counter[str] = Counter()
    for region in regions:
        if region.class_name:
            areas[region.class_name] += region.area_px
    return {name: area / valid_count for name, area in areas.most_common()}


def _create_previews(context: PairContext) -> tuple[np.ndarray, np.ndarray]:
    """Return the previews of t0 and of t1 warped onto it, over t0's whole field of view."""
    (photo0, photo1), (camera0, camera1), pair = context.photos, context.cameras, context.pair
    preview0 = create_preview(photo0.rgb)
    if pair.camera == camera0:
        return preview0, create_preview(pair.warped_rgb1)
    common = get_common_camera(camera0, camera1)
    shape = get_band_shape(common, camera0, preview0.shape)
    preview1 = resample_to_camera(photo1.rgb, camera1, common, shape)
    preview1 = warp_image(preview1, pair.alignment, common)
    return preview0, paste_band(preview1, common, camera0, preview0.shape)
