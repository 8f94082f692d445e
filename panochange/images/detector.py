"""The pipeline from two photos to a `ChangeMap`: decode, crop, encode, align, predict."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from functools import cached_property
from itertools import batched
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..errors import PanochangeError
from ..geometry.camera import Camera, Shape
from ..io.images import read_mask
from ..registry import get_method_spec
from ..results.alignment import Alignment
from ..results.change_map import ChangeMap
from .cropping import (
    ImageBand,
    crop_photo_to_band,
    get_band_shape,
    get_common_camera,
    paste_band,
    resolve_cameras,
)
from .custom_method import CustomFunction, load_function, run_custom_method
from .debris import DebrisClassifier
from .fingerprint import serialize_settings
from .methods import ImageMethod, ImagePrediction
from .pair import build_aligned_pair
from .postprocessing import PairContext, build_change_map
from .reading import Photo, Source, read_photo
from .semantics import compute_semantic_maps
from .settings import Settings

if TYPE_CHECKING:
    from .features.encoder import Encoding

DETAIL_WIDTH = 1920  # larger files are decoded at a reduced size, down to this width
UNKNOWN_CLASS = 255
_GPU_BATCH_SIZE = 8
_MIN_REGION_CELLS = 0.2  # a built-in method's specks are smaller than this part of a cell
_AUXILIARY_METHOD = "fast"  # aligns and classifies for a custom function


class _BandGeometry(NamedTuple):
    """How one photo is resampled, which determines its encoding."""

    camera: Camera
    band: Camera
    shape: Shape


type _BandRequest = tuple[Photo, _BandGeometry]


class Detector:
    """An image method with its models loaded, to call on any number of pairs.

    An image is a path, an RGB array or tensor, a PIL image, or a `Photo` from `read`. A `Photo` is
    encoded only once, however many pairs it is in; its encoding is freed with it.

    Args:
        method: The name of a method, "module:function", or a function from two (H, W, 3) uint8
            arrays to a score map.
        settings: The other fields of `Settings`.

    Attributes:
        settings: The validated settings.
        name: The method's name.
        threshold: The score threshold in use.
        aligns: Whether t1 is aligned to t0.
        trained_on: The fingerprints of the labeled pairs that the method was trained on.
        batch_size: The number of pairs that `batch` encodes at once.
    """

    def __init__(self, method: str | CustomFunction = "auto", **settings: Any):
        names = [field.name for field in fields(Settings)]
        if unknown_names := sorted(settings.keys() - names):
            raise PanochangeError(
                f"{unknown_names[0]!r} is not a setting; choose from {', '.join(names[1:])}"
            )
        name = f":{getattr(method, '__name__', 'function')}" if callable(method) else method
        self.settings = Settings(name, **settings)
        self.name = self.settings.method.removeprefix(":")
        is_built_in = not self.settings.is_custom
        self.aligns = is_built_in if self.settings.align is None else self.settings.align
        self._uses_encoder = is_built_in or self.aligns or bool(self.settings.ignore)
        if self.settings.width and not self._uses_encoder:
            raise PanochangeError(
                f"`width` has no effect, since `method` {self.name} receives the images at their "
                "own size; remove it"
            )
        self._excluded = read_mask(self.settings.mask) if self.settings.mask else None
        self._encodings = WeakKeyDictionary[Photo, dict[_BandGeometry, "Encoding"]]()
        self._function: CustomFunction | None = None
        if not is_built_in:
            self._function = method if callable(method) else load_function(method)
        self.trained_on = self._method.trained_on if is_built_in else ()
        self.threshold = self._method.threshold if is_built_in else 0.5
        if self.settings.threshold is not None:
            self.threshold = self.settings.threshold
        is_on_gpu = is_built_in and self._method.encoder.backbone.device.type != "cpu"
        self.batch_size = _GPU_BATCH_SIZE if is_on_gpu else 1

    def __call__(self, t0: Source, t1: Source, heading_deg: float | None = None) -> ChangeMap:
        """Compare an earlier image with a later one.

        Args:
            t0: The earlier image.
            t1: The later image.
            heading_deg: The rotation of t1's camera to the right of t0's, if it is known.
        """
        return self.batch([(t0, t1)], [heading_deg])[0]

    def batch(
        self,
        pairs: Sequence[tuple[Source, Source]],
        headings_deg: Sequence[float | None] | None = None,
    ) -> list[ChangeMap]:
        """Compare several (t0, t1) pairs, `batch_size` at a time, with optional headings."""
        headings_deg = [None] * len(pairs) if headings_deg is None else headings_deg
        if len(headings_deg) != len(pairs):
            raise PanochangeError(
                f"`headings_deg` has {len(headings_deg)} values for {len(pairs)} pairs"
            )
        items = zip(pairs, headings_deg, strict=True)
        return [
            self._predict(context)[0]
            for chunk in batched(items, self.batch_size, strict=False)
            for context in self.align_pairs(*zip(*chunk, strict=True))
        ]

    def with_stages(
        self, t0: Source, t1: Source, heading_deg: float | None = None
    ) -> tuple[ChangeMap, dict[str, np.ndarray], Camera]:
        """Return the result of `__call__`, the intermediate maps by title, and their camera."""
        [context] = self.align_pairs([(t0, t1)], [heading_deg])
        change, prediction = self._predict(context)
        stages = {
            "t0": context.pair.rgb0,
            "t1, aligned": context.pair.warped_rgb1,
            **prediction.stages,
            "Score": prediction.score,
            "Changed": prediction.score > self.threshold,
        }
        return change, stages, context.pair.camera

    def read(self, source: Source, camera: Camera | None = None) -> Photo:
        """Decode an image at the resolution that the method needs. Thread-safe.

        Args:
            source: The image.
            camera: Its camera, if it is known; this overrides the `camera` setting.
        """
        width = None if self._function else max(DETAIL_WIDTH, self.settings.width or 0)
        return read_photo(source, camera or self.settings.camera, width)

    def encode(self, source: Source) -> Encoding:
        """Return the features of an image's compared band, which are cached for a `Photo`."""
        photo = self.read(source)
        return self._encode(self._plan_bands(photo, photo)[:1])[0]

    def classify(self, source: Source) -> np.ndarray | None:
        """Return the class of each cell of an image, or None if the method uses no backbone.

        Returns:
            (h, w) uint8 indices into `ALL_CLASSES` over the image's whole frame, and UNKNOWN_CLASS
            outside the compared band.
        """
        if not self._uses_encoder:
            return None
        photo = self.read(source)
        encoding = self.encode(photo)
        classes = self._debris_classifier.compute_class_probabilities(encoding).argmax(2)
        scale = classes.shape[1] / encoding.band.valid.shape[1]
        shape = tuple(max(1, round(side * scale)) for side in photo.rgb.shape[:2])
        # Offset by one, so that the zeros outside the band wrap around to UNKNOWN_CLASS.
        labels = ((classes + 1) * (encoding.valid_share > 0.5)).astype(np.uint8)
        return paste_band(labels, encoding.band.camera, photo.camera, shape) - np.uint8(1)

    def match(self, t0: Source, candidates: Sequence[Source]) -> list[Alignment]:
        """Return the pose of each candidate relative to t0, with its match confidence."""
        photo0, alignments = self.read(t0), []
        for candidate in candidates:
            encodings = self._encode(self._plan_bands(photo0, self.read(candidate)))
            pair = self._method.build_pair(*encodings, align=True, yaw_deg=None)
            alignments.append(pair.alignment)
        return alignments

    def align_pairs(
        self, pairs: Sequence[tuple[Source, Source]], headings_deg: Sequence[float | None]
    ) -> list[PairContext]:
        """Decode, crop, encode and align pairs; see `batch`."""
        for heading_deg in headings_deg:
            self._check_heading(heading_deg)
        sources = [source for pair in pairs for source in pair]
        with ThreadPoolExecutor(2) as pool:
            is_decoded = all(isinstance(source, Photo) for source in sources)
            photos = list((map if is_decoded else pool.map)(self.read, sources))
        plans = [self._plan_bands(*pair) for pair in batched(photos, 2, strict=True)]
        encodings = self._encode([r for plan in plans for r in plan]) if self._uses_encoder else []
        contexts = []
        for index, (plan, yaw_deg) in enumerate(zip(plans, headings_deg, strict=True)):
            if encodings:
                encoding0, encoding1 = encodings[2 * index : 2 * index + 2]
                pair = self._method.build_pair(
                    encoding0, encoding1, align=self.aligns, yaw_deg=yaw_deg
                )
            else:
                pair = build_aligned_pair(self._crop(*plan[0]), self._crop(*plan[1]), Alignment())
            (photo0, geometry0), (photo1, geometry1) = plan
            cameras = geometry0.camera, geometry1.camera
            contexts.append(PairContext((photo0, photo1), cameras, pair))
        return contexts

    def _check_heading(self, heading_deg: float | None) -> None:
        if heading_deg is not None and not math.isfinite(heading_deg):
            raise PanochangeError(f"`heading_deg` must be finite, got {heading_deg}")
        if heading_deg is not None and not self.aligns:
            raise PanochangeError(
                f"`heading_deg` has no effect, since `align` is off for {self.name}; "
                "turn it on, or remove the heading"
            )

    @cached_property
    def _method(self) -> ImageMethod:
        settings = self.settings
        if settings.is_custom:
            settings = replace(settings, method=_AUXILIARY_METHOD)
        return get_method_spec(settings.method).load()(settings)

    @cached_property
    def _debris_classifier(self) -> DebrisClassifier:
        return DebrisClassifier.load(self._method.encoder.backbone.name)

    def _plan_bands(self, t0: Photo, t1: Photo) -> list[_BandRequest]:
        """Return how both photos are resampled to one band, in the pixel grid of t0."""
        camera0, camera1 = resolve_cameras(t0, t1)
        band = get_common_camera(camera0, camera1)
        band = band if self._function else self._method.get_compared_band(band)
        shape = get_band_shape(band, camera0, t0.rgb.shape)
        return [
            (t0, _BandGeometry(camera0, band, shape)),
            (t1, _BandGeometry(camera1, band, shape)),
        ]

    def _crop(self, photo: Photo, geometry: _BandGeometry) -> ImageBand:
        return crop_photo_to_band(photo, *geometry, excluded=self._excluded)

    def _encode(self, requests: Sequence[_BandRequest]) -> list[Encoding]:
        """Return each request's encoding. Those that are not cached are computed in one batch."""
        caches = [self._encodings.setdefault(photo, {}) for photo, _ in requests]
        missing = {r: cache for r, cache in zip(requests, caches, strict=True) if r[1] not in cache}
        bands = [self._crop(*request) for request in missing]
        widths = [
            self.settings.width or self._method.get_default_width(band.camera, band.valid.shape)
            for band in bands
        ]
        encodings = self._method.encoder(bands, widths)
        for ((_, geometry), cache), encoding in zip(missing.items(), encodings, strict=True):
            cache[geometry] = encoding
        return [cache[geometry] for (_, geometry), cache in zip(requests, caches, strict=True)]

    def _predict(self, context: PairContext) -> tuple[ChangeMap, ImagePrediction]:
        pair, min_area_share, semantics = context.pair, 0.0, None
        if self._function:
            prediction = ImagePrediction(run_custom_method(self._function, self.name, pair), {})
        else:
            prediction = self._method.predict(pair)
            min_area_share = _MIN_REGION_CELLS / pair.encodings[0].valid_share.size
        if pair.encodings:
            semantics = compute_semantic_maps(pair, prediction, self._debris_classifier)
        photo0, photo1 = context.photos
        settings = serialize_settings(self.settings)
        change = build_change_map(
            context,
            prediction,
            semantics,
            method=self.name,
            threshold=self.threshold,
            min_area_share=min_area_share,
            ignored_classes=self.settings.ignore,
            details={"t0": photo0.name, "t1": photo1.name, "settings": settings},
        )
        return change, prediction


def detect(
    t0: Source,
    t1: Source,
    method: str | CustomFunction = "auto",
    *,
    heading_deg: float | None = None,
    **settings: Any,
) -> ChangeMap:
    """Compare two images. For many pairs, create one `Detector` and call it instead.

    Args:
        t0: The earlier image: a path, an RGB array or tensor, or a PIL image.
        t1: The later image.
        method: As for `Detector`.
        heading_deg: The rotation of t1's camera to the right of t0's, if it is known.
        settings: The other fields of `Settings`.
    """
    return Detector(method, **settings)(t0, t1, heading_deg)
