"""The sources of training samples: labeled pairs, drives, single photos and simulated streets.

Every source yields both changed and unchanged pixels. With only unchanged real pairs, a head
learns that two images of one day contain no change.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

from ..datasets.image_pairs import ImagePair
from ..geometry.camera import Camera
from ..geometry.pose import Pose, build_rotation_matrix
from ..geometry.raster import resize_image, resize_nearest
from ..images.cropping import crop_to_band, get_compared_band
from ..images.reading import read_photo
from ..labels import CLASSES
from .augmentation import augment_lighting, repaint_surfaces
from .cutouts import sample_cutout
from .samples import EncodedView, Sample, SampleBuilder
from .synthesis import MAX_BASELINE_M, displace_camera, insert_objects
from .views import FAR_RANGE_M, LabeledView, augment_view, rotate_view

_MAX_WIDTH = 1536
_CLASS_MASK_WIDTH = 560  # enough to tell objects from the background
_BACKGROUND = [CLASSES.index(name) for name in ("sky", "ground")]
_PINHOLE_SHAPE = (384, 576)
_STRIP_TOP_DEG = 39.375  # as in the PCD dataset


class SampleSource(Protocol):
    """A hashable description of some training data."""

    def generate_samples(
        self, builder: SampleBuilder, cutouts: Sequence[np.ndarray], rng: np.random.Generator
    ) -> Iterator[Sample]:
        """Yield the samples, encoded by `builder`, with `cutouts` as objects to insert."""


@dataclass(frozen=True)
class PairSource:
    """A labeled `pair`, which gives `count` samples. `name` is its key in `SOURCE_SHARES`."""

    pair: ImagePair
    name: str
    count: int

    def generate_samples(
        self, builder: SampleBuilder, cutouts: Sequence[np.ndarray], rng: np.random.Generator
    ) -> Iterator[Sample]:
        """Yield the pair itself, then augmented and synthetic versions of it."""
        view0 = _read_view(self.pair.t0, self.pair)
        view1 = _resize_view(_read_view(self.pair.t1, self.pair), view0.valid.shape)
        wraps = view0.camera.wraps or (view1.camera.wraps and view0.camera.span_deg == 360)
        views = [replace(v, camera=replace(view0.camera, wraps=wraps)) for v in (view0, view1)]
        first, second = map(builder.encode, views)
        yield builder.build_union_sample(first, second, self.name)
        for index in range(1, self.count):
            original, other = (first, second) if rng.random() < 0.5 else (second, first)
            if index % 16 == 2:
                yield _synthesize_from_photo(original, builder, cutouts, rng)
            elif index % 16 == 6:
                dates = [_split_union_label(original, other), _split_union_label(other, original)]
                yield _synthesize_sample(dates, original, builder, cutouts, rng)
            elif index % 8 == 1:
                relit = builder.encode(augment_view(other.view, rng, 1, tilt_chance=0))
                yield builder.build_union_sample(original, relit, self.name)
            else:
                reframe = _crop_to_pinhole if wraps and index % 16 in (8, 12) else _reframe_views
                reframed = map(builder.encode, reframe(views, rng))
                yield builder.build_union_sample(next(reframed), next(reframed), self.name)


@dataclass(frozen=True)
class PhotoSource:
    """An unlabeled photo at `path`, which gives `count` pairs with a synthetic viewpoint."""

    path: Path
    count: int

    def generate_samples(
        self, builder: SampleBuilder, cutouts: Sequence[np.ndarray], rng: np.random.Generator
    ) -> Iterator[Sample]:
        """Yield the samples; a pinhole photo gives only one."""
        view = _read_view(self.path)
        for _ in range(self.count if view.camera.wraps else 1):
            [projected] = _sample_projection([view], rng) if view.camera.wraps else [view]
            yield _synthesize_from_photo(
                builder.encode(projected, _CLASS_MASK_WIDTH), builder, cutouts, rng
            )


@dataclass(frozen=True)
class DriveSource:
    """Consecutive frames `paths` of one drive, whose static scene is unchanged."""

    paths: tuple[Path, ...]
    count: int

    def generate_samples(
        self, builder: SampleBuilder, cutouts: Sequence[np.ndarray], rng: np.random.Generator
    ) -> Iterator[Sample]:
        """Yield the first frame against up to `count` later ones, with inserted objects."""
        first = _read_view(self.paths[0])
        if first.camera.wraps:
            first = _crop_view(first, _STRIP_TOP_DEG)
        source = builder.encode(first, _CLASS_MASK_WIDTH)
        for path in (self.paths[1:] * 2)[: self.count] if first.camera.wraps else self.paths[1:2]:
            second = _read_view(path)
            second = _crop_view(second, _STRIP_TOP_DEG) if first.camera.wraps else second
            second = replace(_resize_view(second, first.valid.shape), camera=first.camera)
            encoded = [source, builder.encode(second, _CLASS_MASK_WIDTH)]
            dates = [_unlabel_traffic(date) for date in encoded]
            dates = insert_objects(dates, _bind_cutout_sampler(source, cutouts, rng), rng)
            if first.camera.wraps and rng.random() < 0.4:
                dates = [_scale_view(view, 1024) for view in dates]
            encoded = [builder.encode(augment_view(view, rng, 0.4)) for view in dates]
            sample = builder.build_per_date_sample(encoded[0], encoded[1], "drive")
            if sample.is_matched:
                yield sample


@dataclass(frozen=True)
class StreetSource:
    """The simulated street number `index`, photographed twice at each date."""

    index: int

    def generate_samples(
        self, builder: SampleBuilder, cutouts: Sequence[np.ndarray], rng: np.random.Generator
    ) -> Iterator[Sample]:
        """Yield the four pairs of views, in three projections."""
        views = _render_street(rng)
        for _ in range(3):
            encoded = [
                builder.encode(augment_view(view, rng, 0.4))
                for view in _sample_projection(views, rng)
            ]
            for first, second in itertools.product(encoded[:2], encoded[2:]):
                yield builder.build_per_date_sample(first, second, "simulated")


def _render_street(rng: np.random.Generator) -> list[LabeledView]:
    """Return two full spheres of each date, from 0 to 8 m apart and from both lanes."""
    from ..simulation.sensors.camera import render_panorama, render_sky
    from ..simulation.sensors.lighting import Lighting
    from ..simulation.street import BLOCK_LENGTH_M, Street

    street = replace(Street.sample(rng), changed_building_share=0.12)
    objects = street.build_block(0, rng.choice(["equal", "equal", "shrec"]))
    for direction in (-1, 1):
        objects += [
            *street.build_block(direction, "none"),
            street.build_end_row(direction * 1.5 * BLOCK_LENGTH_M, direction),
        ]
    is_changed = np.array([*(item.changed for item in objects), False])
    start = np.array([rng.uniform(0.6, 1.8), rng.uniform(-10, 4)])
    views = []
    for date, spread_m in ((0, 0), (0, MAX_BASELINE_M + 1), (1, 1.5), (1, MAX_BASELINE_M + 1)):
        is_other_lane = spread_m > 2 and rng.random() < 0.4
        x = start[0] * (-1 if is_other_lane else 1) + rng.normal(0, min(0.3, spread_m))
        y = start[1] + spread_m * rng.random() ** 0.7
        heading_deg = 180 * is_other_lane + rng.normal(0, 3)
        pose = Pose.from_angles((x, y, rng.uniform(2.1, 2.6) + street.grade * y), heading_deg)
        lighting = Lighting.sample(rng)
        sky = render_sky(rng, lighting)
        panorama = render_panorama(objects, date, street.grade, pose, lighting, sky, _MAX_WIDTH)
        range_m = panorama.range_m.clip(max=FAR_RANGE_M)
        is_scene = (panorama.object_index >= 0) | (range_m == FAR_RANGE_M)  # not the ego vehicle
        changed = is_changed[panorama.object_index]
        valid = is_scene if rng.random() < 0.6 else np.ones_like(is_scene)
        labeled = np.ones_like(is_scene)
        views.append(
            LabeledView(panorama.rgb, valid, changed, labeled, range_m, Camera(), pose, True)
        )
    return [_crop_view(view) for view in views]


def _read_view(path: Path, pair: ImagePair | None = None) -> LabeledView:
    """Return the compared band of a photo, with the mask of `pair` if that is given."""
    photo = read_photo(path, width=_MAX_WIDTH)
    shape = photo.rgb.shape[:2]
    valid = np.ones(shape, bool) if photo.valid is None else photo.valid
    view = LabeledView.from_image(photo.rgb, valid, photo.camera)
    if pair:
        changed, labeled = (resize_nearest(mask, shape) for mask in pair.read_ground_truth())
        view = replace(view, changed=changed, labeled=labeled)
    return _scale_view(_crop_view(view), min(shape[1], _MAX_WIDTH))


def _crop_view(view: LabeledView, top_deg: float = 90) -> LabeledView:
    """Crop to the compared band, and to within `top_deg` of the horizon."""
    band = get_compared_band(view.camera)
    if band.wraps:
        band = replace(
            band, top_deg=min(band.top_deg, top_deg), bottom_deg=max(band.bottom_deg, -top_deg)
        )
    return replace(
        view.map_arrays(lambda array: crop_to_band(array, view.camera, band)), camera=band
    )


def _resize_view(view: LabeledView, shape: tuple[int, ...]) -> LabeledView:
    return view.map_arrays(lambda a: (resize_image if a.ndim == 3 else resize_nearest)(a, shape))


def _scale_view(view: LabeledView, width: int) -> LabeledView:
    height = round(view.valid.shape[0] * width / view.valid.shape[1])
    return _resize_view(view, (height, width))


def _sample_projection(views: Sequence[LabeledView], rng: np.random.Generator) -> list[LabeledView]:
    """Return panoramas as spheres, as strips, or as pinhole photos in one direction."""
    choice = rng.random()
    if choice < 0.84:
        top_deg = _STRIP_TOP_DEG if rng.random() < 0.55 else 90.0
        width = _MAX_WIDTH if choice < 0.48 else 1024
        return [_scale_view(_crop_view(view, top_deg), width) for view in views]
    camera = Camera.from_perspective(_PINHOLE_SHAPE, rng.uniform(65, 100))
    heading_deg = rng.choice([0, 180]) + rng.normal(0, 35)
    yaws_deg = [heading_deg - view.pose.heading_deg + rng.normal(0, 4) for view in views]
    projected = [
        rotate_view(view, build_rotation_matrix(yaw_deg), camera, _PINHOLE_SHAPE)
        for view, yaw_deg in zip(views, yaws_deg, strict=True)
    ]
    # The angle of view of most photos is unknown, so the head must tolerate a wrong one.
    return (
        projected
        if views[0].has_geometry
        else [replace(view, camera=Camera.from_perspective(_PINHOLE_SHAPE)) for view in projected]
    )


def _reframe_views(views: Sequence[LabeledView], rng: np.random.Generator) -> Iterator[LabeledView]:
    """Roll, mirror and zoom both dates alike, so that objects fall on other cells.

    A zoomed panorama still wraps: its false seam is the same at both dates.
    """
    shape = views[0].valid.shape
    size = (np.array(shape) / rng.uniform(1, 1.5)).astype(int)
    top, left = ((np.array(shape) - size) * rng.uniform(0.25, 0.75, 2)).astype(int)
    left += rng.integers(shape[1]) * views[0].camera.wraps
    columns = (np.arange(left, left + size[1]) % shape[1])[:: rng.choice([-1, 1])]
    # Two blurred images are more similar than two sharp ones, whatever changed.
    scale = rng.uniform(0.22, 0.5) if rng.random() < 0.3 else 1
    for view in views:
        view = view.map_arrays(lambda array: array[top : top + size[0]].take(columns, axis=1))
        rgb = resize_image(view.rgb, (round(shape[0] * scale), round(shape[1] * scale)))
        rgb = augment_lighting(rgb, rng, may_blur=False) if rng.random() < 0.5 else rgb
        yield _resize_view(replace(view, rgb=rgb), shape)


def _crop_to_pinhole(
    views: Sequence[LabeledView], rng: np.random.Generator
) -> Iterator[LabeledView]:
    """Cut the same window from both panoramas, and treat it as an ordinary photo."""
    height, width = views[0].valid.shape
    window_width = min(width, round(1.5 * height))
    columns = (rng.integers(width) + np.arange(window_width)) % width
    for view in views:
        view = view.map_arrays(lambda array: array.take(columns, axis=1))
        rgb = augment_lighting(view.rgb, rng, may_blur=False) if rng.random() < 0.5 else view.rgb
        yield replace(view, rgb=rgb, camera=Camera.from_perspective(view.valid.shape))


def _get_class_mask(encoded: EncodedView, classes: list[int], threshold: float) -> np.ndarray:
    probability = encoded.encoding.classes[..., classes].sum(2)
    return resize_image(probability, encoded.view.valid.shape) > threshold


def _split_union_label(encoded: EncodedView, other: EncodedView) -> LabeledView:
    """Keep a change where `encoded` has an object and `other` background; unlabel the others."""
    is_object_date = ~_get_class_mask(encoded, _BACKGROUND, 0.3) & _get_class_mask(
        other, _BACKGROUND, 0.6
    )
    view = encoded.view
    return replace(view, labeled=view.labeled & (is_object_date | ~view.changed))


def _unlabel_traffic(encoded: EncodedView) -> LabeledView:
    """Most vehicles that a panorama shows are parked; those ahead of a pinhole camera move."""
    movable = ["person"] if encoded.view.camera.wraps else ["person", "vehicle"]
    return replace(
        encoded.view,
        labeled=~_get_class_mask(encoded, [CLASSES.index(name) for name in movable], 0.25),
    )


def _bind_cutout_sampler(
    source: EncodedView, cutouts: Sequence[np.ndarray], rng: np.random.Generator
) -> partial[np.ndarray]:
    foreground = ~_get_class_mask(source, _BACKGROUND, 0.5) & source.view.valid
    return partial(sample_cutout, cutouts, source.view.rgb, foreground, rng)


def _synthesize_from_photo(
    photo: EncodedView,
    builder: SampleBuilder,
    cutouts: Sequence[np.ndarray],
    rng: np.random.Generator,
) -> Sample:
    foreground = ~_get_class_mask(photo, _BACKGROUND, 0.5)
    rgb, changed = repaint_surfaces(photo.view.rgb, foreground, rng)
    view = replace(photo.view, changed=changed, labeled=np.ones_like(changed))
    return _synthesize_sample([view, replace(view, rgb=rgb)], photo, builder, cutouts, rng)


def _synthesize_sample(
    dates: Sequence[LabeledView],
    patch_source: EncodedView,
    builder: SampleBuilder,
    cutouts: Sequence[np.ndarray],
    rng: np.random.Generator,
) -> Sample:
    """Move the second date's camera, insert objects, and augment both dates."""
    views = displace_camera(dates[0], dates[1], rng)
    inserted = insert_objects(views, _bind_cutout_sampler(patch_source, cutouts, rng), rng)
    first, second = (builder.encode(augment_view(view, rng, 0.55)) for view in inserted)
    return builder.build_per_date_sample(first, second, "synthetic")
