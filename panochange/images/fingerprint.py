"""The stored form of `Settings`, and digests that tell whether a stored result is current.

No model is loaded, and torch is not imported.
"""

import hashlib
import json
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from .._version import __version__
from ..weights import WEIGHTS_DIRECTORY
from .settings import (
    METHOD_SPECIFIC_DEFAULTS,
    Settings,
    find_custom_method_source,
    get_weights_path,
)

_DIGEST_LENGTH = 16


def serialize_settings(settings: Settings) -> dict[str, Any]:
    """Return the non-default settings, except the method, as JSON values with literal keys."""
    values = _list_settings(settings)
    defaults = _list_settings(Settings())
    if not isinstance(settings.camera, str):
        from ..results.serialization import serialize_camera

        values["camera"] = serialize_camera(settings.camera)
    return {
        key: str(value) if isinstance(value, PathLike) else value
        for key, value in values.items()
        if value != defaults[key]
    }


def _list_settings(settings: Settings) -> dict[str, Any]:
    """Return the settings under their stored keys."""
    cnn_grid_values = {
        "network": settings.network,
        "layer": settings.layer,
        "t_sky": settings.t_sky,
        "t_ground": settings.t_ground,
    }
    return {
        "weights": settings.weights,
        "threshold": settings.threshold,
        "width": settings.width,
        "align": settings.align,
        "ignore": settings.ignore,
        "mask": settings.mask,
        "camera": settings.camera,
        "models": settings.models,
        "device": settings.device,
        **METHOD_SPECIFIC_DEFAULTS["cnn-grid"],
        **{key: value for key, value in cnn_grid_values.items() if value is not None},
    }


def compute_settings_digest(settings: Settings) -> str:
    """Return a digest of what the user chose: the values, and the contents of the files they name.

    It does not depend on the device, the model directory, or the release of panochange.
    """
    values = serialize_settings(settings) | {"method": settings.method}
    files = [values.pop("weights", None), values.pop("mask", None), *_list_source_files(settings)]
    for key in ("models", "device"):
        values.pop(key, None)
    digest = hashlib.sha256(json.dumps(values, sort_keys=True, default=float).encode())
    for path in files:
        content = Path(path).read_bytes() if path and Path(path).is_file() else b""
        digest.update(hashlib.sha256(content).digest())
    return digest.hexdigest()[:_DIGEST_LENGTH]


def compute_model_digest(settings: Settings) -> str:
    """Return a digest of the release and of the shipped weights that `settings` use."""
    digest = hashlib.sha256(__version__.encode())
    digest.update((WEIGHTS_DIRECTORY / "debris.safetensors").read_bytes())
    if not settings.weights:
        digest.update(get_weights_path(settings).read_bytes())
    return digest.hexdigest()[:_DIGEST_LENGTH]


def _list_source_files(settings: Settings) -> list[Path]:
    """Return a custom method's module and its imports from its own or the working directory."""
    if not (settings.is_custom and (source := find_custom_method_source(settings.method))):
        return []
    from modulefinder import ModuleFinder

    finder = ModuleFinder([str(source.parent), "."])
    with suppress(SyntaxError, ImportError):  # reported when the function is loaded
        finder.run_script(str(source))
    files = [getattr(module, "__file__", None) for _, module in sorted(finder.modules.items())]
    return [Path(file) for file in files if file]
