"""Resolves the requested methods, weights and saved predictions into the rows of an evaluation."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..datasets.listing import list_files
from ..datasets.shrec import SceneFiles
from ..errors import PanochangeError
from ..io.atomic import StrPath
from ..io.weights import read_weights_metadata
from ..registry import METHODS, MethodKind, get_default_method, list_method_names
from .predictions import MAP_SUFFIXES

type Method = str | Callable[..., Any]

BASELINE = "everything changed"
ON_SCANS = " on scans"  # the suffix of an image method's row for rendered scans


@dataclass(frozen=True)
class EvaluatedMethod:
    """A method, or a set of saved predictions, to score.

    Attributes:
        name: The unique name of its row.
        kind: What it compares. Saved masks are IMAGE, and saved labels OBJECT.
        method: A registered name, `module:function` or a callable; None for saved predictions.
        path: The weights file, or the saved predictions.
    """

    name: str
    kind: MethodKind
    method: Method | None = None
    path: Path | None = None

    @property
    def requires_photos(self) -> bool:
        """Whether it is an object method that takes posed photos."""
        return (
            self.kind == MethodKind.OBJECT
            and bool(self.method)
            and METHODS[str(self.method)].requires_photos
        )


def select_methods(
    methods: Iterable[Method],
    weights: Iterable[StrPath],
    predictions: Iterable[StrPath],
    scenes: Sequence[SceneFiles] = (),
) -> list[EvaluatedMethod]:
    """Return the requested rows or, if there are none, the default ones for the dataset.

    Args:
        methods: Names or callables.
        weights: Weights files. Each adds, or applies to, the method recorded in it.
        predictions: Directories of masks, or CSV files of labels.
        scenes: The scenes of a point cloud dataset; empty for an image dataset.
    """
    weights_by_method: dict[Method, list[Path]] = {}
    for path in map(Path, weights):
        weights_by_method.setdefault(read_weights_metadata(path)["method"], []).append(path)
    saved = [_describe_saved_predictions(Path(path)) for path in predictions]
    requested = list(dict.fromkeys([*methods, *weights_by_method]))
    unposed = next((files for files in scenes if len(files.poses) < 2), None)
    if not (requested or saved):
        requested = [get_default_method(MethodKind.IMAGE)]
        for name in list_method_names(MethodKind.POINT, MethodKind.OBJECT) if scenes else ():
            if not (METHODS[name].accepts_weights or (METHODS[name].requires_photos and unposed)):
                requested.append(name)
    entries = []
    for method in requested:
        default_name = method if isinstance(method, str) else type(method).__name__
        name, paths = getattr(method, "__name__", default_name), weights_by_method.get(method, [])
        entries += [
            EvaluatedMethod(
                f"{name} ({path.stem})" if len(paths) > 1 else name, _get_kind(method), method, path
            )
            for path in paths
        ] or [EvaluatedMethod(name, _get_kind(method), method)]

    entries_by_name: dict[str, EvaluatedMethod] = {}
    for entry in entries + saved:
        if not scenes and entry.kind != MethodKind.IMAGE:
            raise PanochangeError(
                f"{entry.name}: is for point clouds, and this dataset has only images; omit it"
            )
        if unposed and entry.requires_photos:
            raise PanochangeError(
                f"{entry.name}: needs photos and poses of both dates, which scene {unposed.name} "
                "lacks; add them, or omit the method"
            )
        name, copy_count = entry.name, 1
        while name in entries_by_name or name == BASELINE:
            copy_count += 1
            name = f"{entry.name} ({copy_count})"
        entries_by_name[name] = replace(entry, name=name)
    return list(entries_by_name.values())


def _get_kind(method: Method) -> MethodKind:
    if callable(method) or ":" in method:
        return MethodKind.IMAGE
    if method not in METHODS:
        raise PanochangeError(
            f"{method!r} is not a method; use module:function, or one of {', '.join(METHODS)}"
        )
    return METHODS[method].kind


def _describe_saved_predictions(path: Path) -> EvaluatedMethod:
    if path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx"):
        return EvaluatedMethod(path.stem, MethodKind.OBJECT, path=path)
    if not path.is_dir():
        raise PanochangeError(f"{path}: is neither a directory of predictions nor a CSV of labels")
    has_masks = list_files(path, MAP_SUFFIXES, depth=2)
    has_labels = not has_masks and list_files(path, (".csv",), depth=1)
    kind = MethodKind.OBJECT if has_labels else MethodKind.IMAGE
    return EvaluatedMethod(path.resolve().name, kind, path=path)
