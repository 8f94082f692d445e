"""The settings of the image methods. Imports no heavy library."""

import importlib.util
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import PanochangeError
from ..io.atomic import StrPath
from ..registry import MethodKind, get_default_method, list_method_names
from ..weights import CLASSES_WEIGHTS, WEIGHTS_DIRECTORY

if TYPE_CHECKING:
    from ..geometry.camera import Camera, Shape

CAMERA_NAMES = ("auto", "sphere", "strip", "open-strip", "perspective")
IGNORABLE_CLASSES = ("vegetation", "vehicle", "person", "furniture")
MIN_WIDTH, MAX_WIDTH = 224, 8192
# The settings that only one method uses, with their defaults.
METHOD_SPECIFIC_DEFAULTS: dict[str, dict[str, Any]] = {
    "cnn-grid": {"network": "vgg16", "layer": "pool5", "t_sky": 0.2, "t_ground": 0.8}
}
# The input sizes at which objects have the scale that the methods were trained on.
_PINHOLE_PIXEL_COUNT_RANGE = (2e5, 3.5e5)
_PANORAMA_WIDTH_RANGE = (1024, 1536)


@dataclass(frozen=True)
class Settings:
    """How two images are compared. None selects the method's default.

    Attributes:
        method: The name of an image method, or "module:function". "auto" is replaced with the
            method that `weights` were trained for, or else with the default method.
        weights: A file that `panochange train` wrote.
        threshold: The score above which a pixel is changed.
        width: The width in pixels at which the images are compared.
        align: Whether to align t1 to t0. The default is False for a custom function only.
        ignore: The classes whose changes are discarded, as a sequence or comma-separated.
        mask: An image that is white where both inputs are excluded.
        camera: One of CAMERA_NAMES, or the `Camera` of both inputs.
        models: A directory of pretrained backbones, to use instead of the hub.
        device: A torch device name, or "auto".
        network: cnn-grid: "vgg16" or "alexnet".
        layer: cnn-grid: the pooling layer whose features are compared.
        t_sky: cnn-grid: the sky probability at both dates above which change is suppressed.
        t_ground: cnn-grid: the same for the ground.
    """

    method: str = "auto"
    weights: StrPath | None = None
    threshold: float | None = None
    width: int | None = None
    align: bool | None = None
    ignore: tuple[str, ...] = ()
    mask: StrPath | None = None
    camera: str | Camera = "auto"
    models: StrPath | None = None
    device: str = "auto"
    network: str | None = None
    layer: str | None = None
    t_sky: float | None = None
    t_ground: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "ignore", parse_class_names(self.ignore or ()))
        object.__setattr__(self, "method", _resolve_method(self.method, self.weights))
        for method, defaults in METHOD_SPECIFIC_DEFAULTS.items():
            for name, default in defaults.items():
                if method == self.method and getattr(self, name) is None:
                    object.__setattr__(self, name, default)
                elif method != self.method and getattr(self, name) is not None:
                    raise PanochangeError(
                        f"`{name}` applies only to {method}, but `method` is {self.method}; "
                        "remove one of the two"
                    )
        self._check_values()

    @property
    def is_custom(self) -> bool:
        """Whether the method is a user's function."""
        return ":" in self.method

    def _check_values(self) -> None:
        if self.camera not in CAMERA_NAMES and not hasattr(self.camera, "projection"):
            raise PanochangeError(
                f"`camera` must be one of {', '.join(CAMERA_NAMES)}; got {self.camera!r}"
            )
        if self.width is not None and self.width not in range(MIN_WIDTH, MAX_WIDTH + 1):
            raise PanochangeError(
                f"`width` must be from {MIN_WIDTH} to {MAX_WIDTH} pixels, got {self.width}"
            )
        if not math.isfinite(self.threshold or 0):
            raise PanochangeError(f"`threshold` must be finite, got {self.threshold}")
        if not isinstance(self.mask, str | PathLike | None):
            raise PanochangeError(
                f"`mask` must be a path, got {type(self.mask).__name__}; save it as an image, "
                "or give the inputs an alpha channel"
            )
        for name in ("t_sky", "t_ground"):
            if not 0 <= (getattr(self, name) or 0) <= 1:
                raise PanochangeError(f"`{name}` must be from 0 to 1, got {getattr(self, name)}")


def _resolve_method(method: str | None, weights: StrPath | None) -> str:
    names = list_method_names(MethodKind.IMAGE)
    trainable_names = list_method_names(MethodKind.IMAGE, trainable_only=True)
    if method == "auto" or method is None:
        method = None if weights else get_default_method(MethodKind.IMAGE)
    elif method not in names and ":" not in method:
        raise PanochangeError(
            f"`method` must be one of {', '.join(names)} or module:function; got {method!r}"
        )
    if not weights:
        return str(method)
    from ..io.weights import read_weights_metadata

    trained_method = read_weights_metadata(weights).get("method")
    if trained_method not in trainable_names:
        raise PanochangeError(
            f"{weights}: holds weights of {trained_method}; "
            f"`weights` must be of {' or '.join(trainable_names)}"
        )
    if method not in (None, trained_method):
        raise PanochangeError(
            f"{weights}: `weights` were trained for {trained_method}, but `method` is {method}; "
            "remove one of the two"
        )
    return trained_method


def select_method_settings(method: object, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` without those that `method`, a name or a function, does not use."""
    excluded = {
        name
        for other_method, defaults in METHOD_SPECIFIC_DEFAULTS.items()
        for name in defaults
        if other_method != method
    }
    is_custom = not isinstance(method, str) or ":" in method
    if is_custom and not (settings.get("align") or settings.get("ignore")):
        excluded.add("width")
    return {name: value for name, value in settings.items() if name not in excluded}


def get_default_width(camera: Camera, shape: Shape) -> int:
    """Return the default encoder input width, in pixels, for an image of `camera` and `shape`."""
    height, width = shape[:2]
    if camera.projection == "perspective":
        pixel_count = _clamp(height * width, *_PINHOLE_PIXEL_COUNT_RANGE)
        return round(math.sqrt(pixel_count * width / height))
    coverage = min(1, camera.span_deg / 180)
    return max(MIN_WIDTH, round(_clamp(width, *_PANORAMA_WIDTH_RANGE) * coverage))


def _clamp(value: float, minimum: float, maximum: float) -> float:
    return min(max(value, minimum), maximum)


def parse_class_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """Return the sorted classes to ignore. Case, plurals and separators are normalized."""
    text = names if isinstance(names, str) else ",".join(names)
    words = text.lower().replace(",", " ").replace(";", " ").replace("people", "person").split()
    classes = {word.removesuffix("s"): word for word in words}
    if unknown := sorted(classes.keys() - IGNORABLE_CLASSES):
        raise PanochangeError(
            f"`ignore` accepts {', '.join(IGNORABLE_CLASSES)}; got {classes[unknown[0]]!r}"
        )
    return tuple(sorted(classes))


def get_weights_path(settings: Settings) -> Path:
    """Return the user's weights, or else the method's shipped weights, or else the classifier's."""
    shipped_path = WEIGHTS_DIRECTORY / f"{settings.method}.safetensors"
    return Path(settings.weights or (shipped_path if shipped_path.exists() else CLASSES_WEIGHTS))


def find_custom_method_source(method: str) -> Path | None:
    """Return the source file of "module:function". The working directory is searched first."""
    module = method.rpartition(":")[0]
    *packages, name = module.split(".")
    for path in (Path(module), Path(*packages, f"{name}.py")):
        if path.suffix == ".py" and path.is_file():
            return path
    try:
        spec = importlib.util.find_spec(module)
    except ImportError, ValueError:
        return None
    return Path(spec.origin) if spec and spec.origin else None
