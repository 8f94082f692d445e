"""The registry of all built-in methods. Imports no heavy library."""

import pkgutil
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from .errors import PanochangeError


class MethodKind(StrEnum):
    """What a method compares, which determines the protocol that it implements."""

    IMAGE = "image"
    POINT = "point"
    OBJECT = "object"


@dataclass(frozen=True)
class MethodSpec:
    """A built-in method.

    Attributes:
        name: The name that users select it by.
        kind: What it compares.
        loader: The `module:attribute` path of its implementation, imported on first use.
        accepts_weights: Whether it can be trained, and so accepts a weights file.
        is_thread_safe: Whether several threads may call one instance.
        requires_photos: Whether it needs posed photos besides the scans.
    """

    name: str
    kind: MethodKind
    loader: str
    accepts_weights: bool = False
    is_thread_safe: bool = True
    requires_photos: bool = False

    def load(self) -> Any:
        """Import and return the implementation."""
        return pkgutil.resolve_name(f"panochange.{self.loader}")


_NETWORK_LOADER = "objects.networks.method:load_network_method"
# The first method of each kind is its default.
METHODS = {
    spec.name: spec
    for spec in (
        MethodSpec("accurate", MethodKind.IMAGE, "images.learned.method:LearnedMethod", True),
        MethodSpec("fast", MethodKind.IMAGE, "images.learned.method:LearnedMethod", True),
        MethodSpec("cnn-grid", MethodKind.IMAGE, "images.cnn_grid:CnnGrid"),
        MethodSpec("range", MethodKind.POINT, "clouds.visibility:check_free_space"),
        MethodSpec("c2c", MethodKind.POINT, "clouds.visibility:check_coverage"),
        MethodSpec("geometric", MethodKind.OBJECT, "objects.geometric.method:load_geometric"),
        MethodSpec(
            "fused", MethodKind.OBJECT, "pipelines.fusion:load_fused_method", requires_photos=True
        ),
        MethodSpec("siam-gcn-gca", MethodKind.OBJECT, _NETWORK_LOADER, True),
        MethodSpec("siam-vfe", MethodKind.OBJECT, _NETWORK_LOADER, True),
        MethodSpec("siam-kpconv", MethodKind.OBJECT, _NETWORK_LOADER, True),
        MethodSpec("plain", MethodKind.OBJECT, "objects.baselines:load_distance_baseline"),
        MethodSpec(
            "always-nochange", MethodKind.OBJECT, "objects.baselines:load_constant_baseline"
        ),
    )
}


def list_method_names(*kinds: MethodKind, trainable_only: bool = False) -> tuple[str, ...]:
    """Return the names of the built-in methods.

    Args:
        kinds: The kinds to list; all kinds if none is given.
        trainable_only: Whether to list only the methods that accept weights.
    """
    return tuple(
        name
        for name, spec in METHODS.items()
        if spec.kind in (kinds or MethodKind) and (spec.accepts_weights or not trainable_only)
    )


def get_default_method(kind: MethodKind) -> str:
    """Return the name of the default method of `kind`."""
    return list_method_names(kind)[0]


def get_method_spec(name: str, *kinds: MethodKind) -> MethodSpec:
    """Return the specification of a built-in method.

    Args:
        name: The method's name.
        kinds: The acceptable kinds; all kinds if none is given.

    Raises:
        PanochangeError: If no method of those kinds has that name.
    """
    if name not in (names := list_method_names(*kinds)):
        raise PanochangeError(f"`method` must be one of {', '.join(names)}; got {name!r}")
    return METHODS[name]
