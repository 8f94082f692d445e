"""The per-pixel result that every method returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np

from ..geometry.camera import Camera, Shape
from ..geometry.raster import ScaledMap, resize_image, resize_nearest
from ..io.atomic import StrPath, write_directory_atomically
from ..io.images import encode_image
from .alignment import Alignment
from .regions import Region
from .serialization import FIGURE_FILES, SUMMARY_FILE, read_result, serialize_summary, write_result

PREVIEW_WIDTH = 2048
NO_MATCH = "no match: another place, or destroyed"
NO_MATCH_WITHOUT_OVERLAP = "no match: too little of the two images could be compared"
NO_MATCH_WITHOUT_TEXTURE = "no match: an image is almost uniform"
CHANGE_RGB = (230, 159, 0)  # the orange of Okabe and Ito's color-blind-safe palette
_MAP_NAMES = ("score", "mask", "valid")
_MIN_VALID_SHARE = 0.01
_MIN_INTENSITY_DEVIATION = 4.0  # of 255


class _LazyMap:
    """A dataclass field that accepts an array or a `ScaledMap`, and reads as the full array."""

    def __init__(self, name: str):
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> np.ndarray:
        if instance is None:
            raise AttributeError(self._name)
        stored = vars(instance)[self._name]
        if isinstance(stored, ScaledMap):
            stored = vars(instance)[self._name] = resize_nearest(stored.values, stored.shape)
        return stored

    def __set__(self, instance: object, value: np.ndarray | ScaledMap) -> None:
        vars(instance)[self._name] = value


@dataclass(frozen=True, eq=False, repr=False)
class ChangeMap:
    """What changed, in the size and the frame of t0.

    For a large image, `score`, `mask` and `valid` are enlarged to that size when they are first
    read. The other attributes and `downscale` do not read them.

    Attributes:
        score: (H, W) float32; higher means more change.
        mask: (H, W) bool; True means changed.
        valid: (H, W) bool; False where the dates could not be compared.
        threshold: The score above which a pixel is changed.
        camera: The camera of t0.
        alignment: The pose of t1 relative to t0.
        regions: The changes, largest first.
        method: The name of the method.
        t0: (h, w, 3) uint8 preview of t0, at most PREVIEW_WIDTH wide.
        t1: The same of t1, aligned to t0.
        share_by_class: `changed_share`, split by the `class_name` of the regions.
        details: The inputs and the settings, as JSON values.
        t1_camera: The camera of t1's own image, in which `Region.outline_t1` is given, or None.
        t1_shape: The (H, W) of that image, or None.
    """

    score: np.ndarray
    mask: np.ndarray
    valid: np.ndarray
    threshold: float
    camera: Camera
    alignment: Alignment
    regions: tuple[Region, ...]
    method: str
    t0: np.ndarray
    t1: np.ndarray
    share_by_class: dict[str, float] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    t1_camera: Camera | None = None
    t1_shape: Shape | None = None

    def _get_stored_map(self, name: str) -> ScaledMap:
        stored = vars(self)[name]
        return stored if isinstance(stored, ScaledMap) else ScaledMap(stored, stored.shape)

    @property
    def shape(self) -> Shape:
        """The (H, W) of the maps."""
        return self._get_stored_map("mask").shape

    @property
    def valid_share(self) -> float:
        """The share of all pixels that could be compared."""
        return self._get_stored_map("valid").count_nonzero() / (self.shape[0] * self.shape[1])

    @property
    def changed_share(self) -> float:
        """The share of the compared pixels that changed."""
        valid_count = self._get_stored_map("valid").count_nonzero()
        return self._get_stored_map("mask").count_nonzero() / max(1, valid_count)

    @property
    def warning(self) -> str | None:
        """Why the dates did not match, as far as that is known; None if they matched."""
        if self.alignment.matched:
            return None
        if self.valid_share < _MIN_VALID_SHARE:
            return NO_MATCH_WITHOUT_OVERLAP
        deviation = min(rgb[::4, ::4].std(axis=(0, 1)).max() for rgb in (self.t0, self.t1))
        return NO_MATCH_WITHOUT_TEXTURE if deviation < _MIN_INTENSITY_DEVIATION else NO_MATCH

    def __repr__(self) -> str:
        warning = f", {self.warning}" if self.warning else ""
        return (
            f"<ChangeMap {self.shape[1]}x{self.shape[0]}, {self.method}: {self.changed_share:.1%} "
            f"changed in {len(self.regions)} regions, {self.valid_share:.0%} compared{warning}>"
        )

    def _repr_png_(self) -> bytes:
        """Return both dates with the changes outlined, for notebooks."""
        mask = resize_nearest(self._get_stored_map("mask").values, self.t0.shape).view(np.uint8)
        contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        panels = [
            cv2.drawContours(rgb.copy(), contours, -1, CHANGE_RGB, 2) for rgb in (self.t0, self.t1)
        ]
        return encode_image(np.vstack(panels), ".png")

    def downscale(self, width: int) -> Self:
        """Return a copy that is at most `width` pixels wide. `Region.outline_t1` is unaffected."""
        scale = width / self.shape[1]
        if scale >= 1:
            return self
        shape = (max(1, round(self.shape[0] * scale)), width)
        regions = tuple(
            replace(
                region,
                area_px=round(region.area_px * scale**2),
                outline=tuple(
                    tuple(dict.fromkeys((int(x * scale), int(y * scale)) for x, y in ring))
                    for ring in region.outline
                ),
            )
            for region in self.regions
        )
        maps: dict[str, Any] = {
            name: resize_nearest(self._get_stored_map(name).values, shape) for name in _MAP_NAMES
        }
        t0, t1 = create_preview(self.t0, width), create_preview(self.t1, width)
        return replace(self, regions=regions, t0=t0, t1=t1, **maps)

    def summary(self) -> dict[str, Any]:
        """Return everything but the arrays: the content of result.json."""
        return serialize_summary(self)

    def save(
        self, directory: StrPath, overwrite: bool = False, inputs: Iterable[StrPath] = ()
    ) -> None:
        """Write the result into a directory, atomically.

        Args:
            directory: The output directory, which may exist.
            overwrite: Whether to replace an earlier result, and delete the figures drawn from it.
            inputs: Files that must not be replaced.
        """
        with write_directory_atomically(directory, overwrite, inputs, FIGURE_FILES) as temporary:
            write_result(self, temporary)

    @classmethod
    def load(cls, directory: StrPath) -> Self:
        """Read a directory that `save` or `panochange detect` wrote, or its result.json."""
        path = Path(directory)
        return cls(**read_result(path.parent if path.name == SUMMARY_FILE else path))


# Installed after the class is built, so that `dataclass` does not take them for default values.
for _name in _MAP_NAMES:
    setattr(ChangeMap, _name, _LazyMap(_name))


def create_preview(rgb: np.ndarray, width: int = PREVIEW_WIDTH) -> np.ndarray:
    """Return an (H, W, 3) image, downscaled if it is wider than `width` pixels."""
    if rgb.shape[1] <= width:
        return rgb
    return resize_image(rgb, (max(1, round(rgb.shape[0] * width / rgb.shape[1])), width))
