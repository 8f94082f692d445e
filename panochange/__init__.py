"""Shows what changed in a street between two visits, from panoramas or point clouds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._version import __version__ as __version__

if TYPE_CHECKING:
    from .clouds.io.reading import read_cloud as read_cloud
    from .clouds.projection import project as project
    from .errors import PanochangeError as PanochangeError
    from .evaluation.run import evaluate as evaluate
    from .geometry.camera import Camera as Camera
    from .images.detector import Detector as Detector
    from .images.detector import detect as detect
    from .objects.classify import classify as classify
    from .pipelines.cloud_pair import compare_clouds as compare_clouds
    from .results.change_map import ChangeMap as ChangeMap


# Public names are imported on first access, so `import panochange` loads no heavy library.
_MODULE_BY_NAME = {
    "Camera": "geometry.camera",
    "ChangeMap": "results.change_map",
    "Detector": "images.detector",
    "PanochangeError": "errors",
    "classify": "objects.classify",
    "compare_clouds": "pipelines.cloud_pair",
    "detect": "images.detector",
    "evaluate": "evaluation.run",
    "project": "clouds.projection",
    "read_cloud": "clouds.io.reading",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULE_BY_NAME[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
