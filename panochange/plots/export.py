"""Figures and unlabeled panels of saved results."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import PanochangeError
from ..geometry.raster import resize_nearest
from ..io.atomic import StrPath, write_directory_atomically
from ..io.images import read_ground_truth, resolve_polarity
from ..results.change_map import ChangeMap
from .change import MAX_RESULT_COUNT, comparison_figure, result_figure
from .layout import draw_colorbar_figure
from .output import save_figure
from .panels import Scale, save_panels

_ASPECT_TOLERANCE = 0.02


def export_results(
    result_paths: Sequence[StrPath],
    output_path: StrPath,
    truth_path: StrPath | None = None,
    polarity: str | None = None,
    as_panels: bool = False,
    overwrite: bool = False,
) -> None:
    """Draw saved results: one as its own figure, and several, or any with a mask, as a comparison.

    Args:
        result_paths: Result directories, or their result.json files.
        output_path: A .png, .pdf or .svg file, or a directory with `as_panels`.
        truth_path: A ground-truth mask.
        polarity: The color of change in that mask. None means white, unless that is in doubt.
        as_panels: Whether to write each panel and the colorbar as separate images instead.
        overwrite: Whether existing output may be replaced.
    """
    changes, truth = _load_results(result_paths), None
    inputs: list[StrPath] = [
        _resolve_result_directory(path) / name
        for path in result_paths
        for name in ("mask.png", "valid.png")
    ]
    if truth_path is not None:
        truth, is_scored = _read_truth(truth_path, changes.values(), polarity)
        inputs.append(truth_path)
        for name, change in changes.items():
            keep = resize_nearest(is_scored, change.mask.shape)
            changes[name] = replace(change, mask=change.mask & keep, valid=change.valid & keep)
    if as_panels:
        _write_panels(changes, output_path, truth, overwrite, inputs)
    elif len(changes) == 1 and truth is None:
        save_figure(result_figure(*changes.values()), output_path, overwrite, inputs)
    else:
        save_figure(comparison_figure(changes, truth), output_path, overwrite, inputs)


def _load_results(paths: Sequence[StrPath]) -> dict[str, ChangeMap]:
    """Load results, each named by the shortest path suffix that is unique."""
    unique = {_resolve_result_directory(path): path for path in paths}
    if len(unique) > MAX_RESULT_COUNT:
        raise PanochangeError(f"a figure holds up to {MAX_RESULT_COUNT} results; got {len(unique)}")
    depth = 1
    while len({directory.parts[-depth:] for directory in unique}) < len(unique):
        depth += 1
    return {"/".join(d.parts[-depth:]): ChangeMap.load(path) for d, path in unique.items()}


def _resolve_result_directory(result_path: StrPath) -> Path:
    path = Path(result_path).resolve()
    return path.parent if path.name == "result.json" else path


def _read_truth(
    path: StrPath, changes: Iterable[ChangeMap], polarity: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the changed and the scored pixels of a mask that fits the results."""
    truth = read_ground_truth(path, polarity or "white")
    height, width = truth.changed.shape
    share = float(truth.changed.sum() / max(1, truth.valid.sum()))
    # If most of a view changed, an inverted mask has little white, but misses every prediction.
    is_anticorrelated = share > 0.1
    for change in changes:
        rows, columns = change.mask.shape
        if abs(width * rows / (height * columns) - 1) > _ASPECT_TOLERANCE:
            raise PanochangeError(
                f"{path}: is {width}x{height}, and the result is {columns}x{rows}; "
                "name the mask of this pair"
            )
        overlap = truth.changed[resize_nearest(change.mask, (height, width)) & truth.valid]
        is_anticorrelated &= bool(overlap.sum() < 0.8 * share * overlap.size)
    resolve_polarity(polarity, share, path, max_white_share=0 if is_anticorrelated else 0.5)
    return truth


def _write_panels(
    changes: Mapping[str, ChangeMap],
    output_directory: StrPath,
    truth: np.ndarray | None,
    overwrite: bool,
    inputs: Iterable[StrPath],
) -> None:
    """Write panels on one color scale. Each of several results gets a subdirectory."""
    scale = Scale.from_results(changes.values())
    patterns = ["errors.png", "[1-9]-*/errors.png", "[12][0-9]-*/errors.png"]
    with write_directory_atomically(output_directory, overwrite, inputs, patterns) as directory:
        for number, (name, change) in enumerate(changes.items(), 1):
            subdirectory = f"{number}-{Path(name).name}" if len(changes) > 1 else ""
            save_panels(change, directory / subdirectory, truth, scale)
        for suffix in ("png", "pdf"):
            save_figure(draw_colorbar_figure(scale), directory / f"colour-bar.{suffix}")
