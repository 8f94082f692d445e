"""A user's function as an image method."""

import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ..errors import PanochangeError
from ..geometry.raster import resize_image, resize_nearest
from .pair import AlignedPair
from .settings import find_custom_method_source

type CustomFunction = Callable[[np.ndarray, np.ndarray], Any]


def load_function(method: str) -> CustomFunction:
    """Import the function that "module:function" or "file.py:function" names."""
    module_name, _, function_name = method.rpartition(":")
    source = find_custom_method_source(method)
    if source is None:
        raise PanochangeError(
            f"{method}: the module {module_name!r} is neither in the working directory nor "
            "installed; check `method`"
        )
    try:
        if source.is_absolute() and not module_name.endswith(".py"):
            module = importlib.import_module(module_name)
        else:
            module = _import_file(source)
        return getattr(module, function_name)
    except Exception as error:  # the user's code may raise anything
        raise PanochangeError(f"{method}: could not be loaded ({error!r}); fix it") from error


def _import_file(source: Path) -> ModuleType:
    sys.path.append(str(source.resolve().parent))  # for the modules beside it
    spec: Any = importlib.util.spec_from_file_location(f"panochange_custom_{source.stem}", source)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def run_custom_method(function: CustomFunction, name: str, pair: AlignedPair) -> np.ndarray:
    """Call a custom function on copies of both images, and validate its output.

    Args:
        function: Returns a 2-D array or tensor of any size: scores, a mask, or uint8 from 0 to 255.
        name: The method's name, for error messages.
        pair: The images.

    Returns:
        The float32 scores in the pair's shape. A mask or uint8 is scaled to the range 0 to 1.
    """
    try:
        output = function(pair.rgb0.copy(), pair.warped_rgb1.copy())
        score = np.squeeze(output.detach().cpu().numpy() if hasattr(output, "detach") else output)
    except PanochangeError:
        raise
    except Exception as error:
        raise PanochangeError(f"{name}: raised {error!r}; fix the function") from error
    if score.ndim != 2 or score.dtype.kind not in "fiub" or not np.isfinite(score).all():
        raise PanochangeError(
            f"{name}: returned {score.dtype} of shape {score.shape}; "
            "return a (height, width) map of finite scores"
        )
    if score.dtype.kind == "f":
        return resize_image(score.astype(np.float32), pair.valid.shape)
    white_level = 255 if score.dtype == np.uint8 and score.max() > 1 else 1
    return resize_nearest(score.astype(np.float32) / white_level, pair.valid.shape)
