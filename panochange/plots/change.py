"""Figures of change maps: one result, its stages, and comparisons of several."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ..errors import PanochangeError
from ..geometry.camera import Camera, Shape
from ..geometry.raster import resize_image, resize_nearest
from ..metrics import count_pixel_outcomes
from ..results.change_map import ChangeMap
from .layout import (
    KIND_LINE_STYLES,
    Panel,
    choose_column_count,
    crop_rows,
    draw_page,
    is_tall_panorama,
)
from .panels import Scale, change_panel, error_panel, score_panel
from .style import ERROR_RGB, KIND_RGB, STRIPE_RGB, convert_to_hex

MAX_RESULT_COUNT = 24
# A sphere is cropped to the compared rows within the first range, but never below the second.
_STREET_ELEVATIONS_DEG, _MIN_ELEVATIONS_DEG = (-45, 60), (-15, 15)


def result_figure(change: ChangeMap) -> Figure:
    """Draw both epochs with the changes outlined, the score map, and the changes by kind."""
    scale, row_range = Scale.from_results([change]), _select_row_range([change])
    column_count = _choose_cropped_column_count(change.mask.shape, row_range, 4)
    shape = _compute_panel_shape(change.mask.shape, column_count)
    count = len(change.regions)
    summary = f"Changed: {change.changed_share:.1%}, in {count} region{'s' * (count != 1)}"
    if change.valid_share < 0.995:
        summary += f"; {change.valid_share:.0%} compared"
    panels = [
        *_build_epoch_panels(change, shape, is_outlined=True),
        _build_score_panel(change, shape, f"Dissimilarity ({change.method})", scale, False),
        Panel(summary, change_panel(change, shape), change.camera),
    ]
    return draw_page(
        [replace(panel, row_range=row_range) for panel in panels],
        column_count,
        legend=_build_kind_legend([change]) + _build_stripe_legend([change], row_range),
        scale=scale,
        threshold=change.threshold,
        warning=_get_match_warning([change]),
    )


def comparison_figure(changes: Mapping[str, ChangeMap], truth: np.ndarray | None = None) -> Figure:
    """Draw score maps on one color scale. Results of the same pair show that pair once.

    Args:
        changes: Up to MAX_RESULT_COUNT results by name.
        truth: A bool ground-truth mask of any size, to draw each result's errors and state its F1.
    """
    if not 1 <= len(changes) <= MAX_RESULT_COUNT:
        raise PanochangeError(f"a figure holds 1 to {MAX_RESULT_COUNT} results; got {len(changes)}")
    results = list(changes.values())
    first, scale = results[0], Scale.from_results(results)
    is_one_pair = all(_is_same_pair(first, change) for change in results)
    thresholds = {change.threshold for change in results}
    row_range, panels_per_result = _select_row_range(results, truth), 1 if truth is None else 2
    panel_count = panels_per_result * len(results) + 2 * (1 if is_one_pair else len(results))
    column_count = _choose_cropped_column_count(first.mask.shape, row_range, panel_count)
    if not is_one_pair:  # each result starts a row
        column_count = 1 if column_count == 1 else 3 if truth is None else 2
    elif truth is not None and column_count == 3:
        column_count = 2

    panels: list[Panel] = []
    for name, change in changes.items():
        shape = _compute_panel_shape(change.mask.shape, column_count)
        title = name if change.alignment.matched else f"{name} (no match)"
        title += f": {change.changed_share:.1%} changed"
        if len(thresholds) > 1:
            title += f" (threshold {change.threshold:.3g})"
        if not (panels and is_one_pair):
            panels += _build_epoch_panels(change, shape)
        panels.append(_build_score_panel(change, shape, title, scale, truth is None))
        if truth is not None:
            panels.append(_build_error_panel(change, shape, name, truth))

    legend = _build_kind_legend(results) if truth is None else build_error_legend()
    return draw_page(
        [replace(panel, row_range=row_range) for panel in panels],
        column_count,
        legend=legend + _build_stripe_legend(results, row_range),
        scale=scale,
        threshold=first.threshold if len(thresholds) == 1 else None,
        warning=_get_match_warning(results),
    )


def stages_figure(stages: Mapping[str, np.ndarray], camera: Camera | None = None) -> Figure:
    """Draw the intermediate results of a method, in order.

    Args:
        stages: (H, W, 3) images, (H, W) bool masks and (H, W) score maps of any size, by title.
            The score maps share one color scale.
        camera: The camera of the stages, for angle ticks.
    """
    first_shape = next(iter(stages.values())).shape
    column_count = choose_column_count(first_shape, len(stages))
    shape = _compute_panel_shape(first_shape, column_count)
    score_maps = [stage for stage in stages.values() if stage.ndim == 2 and stage.dtype != bool]
    scale = Scale.from_scores(score_maps)
    panels = []
    for index, (title, stage) in enumerate(stages.items()):
        if stage.ndim == 3:
            rgb = resize_image(stage, shape)
        elif stage.dtype == bool:
            rgb = np.dstack([resize_nearest(stage, shape) * np.uint8(255)] * 3)
        else:
            rgb = score_panel(resize_nearest(stage.astype(np.float32), shape), scale)
        letter = chr(ord("a") + index)
        panels.append(Panel(f"({letter}) {title[:1].upper()}{title[1:]}", rgb, camera))
    return draw_page(panels, column_count, scale=scale if score_maps else None)


def build_error_legend() -> list[Artist]:
    """Return the legend handles of `error_panel`."""
    return [Patch(facecolor=convert_to_hex(rgb), label=name) for name, rgb in ERROR_RGB.items()]


def _select_row_range(
    changes: Sequence[ChangeMap], truth: np.ndarray | None = None
) -> tuple[float, float]:
    """Exclude the poles of a sphere, which would shrink the street, unless they changed."""
    camera = changes[0].camera
    if not is_tall_panorama(camera) or any(change.camera != camera for change in changes):
        return 0, 1
    row_masks = [] if truth is None else [truth.any(axis=1)]
    for change in changes:
        shape = change.mask.shape
        _, elevation_deg = camera.compute_angles(0, np.arange(shape[0]) + 0.5, shape)
        is_street, is_horizon = (
            (low < elevation_deg) & (elevation_deg < high)
            for low, high in (_STREET_ELEVATIONS_DEG, _MIN_ELEVATIONS_DEG)
        )
        is_compared = change.valid.any(axis=1)
        row_masks.append(change.mask.any(axis=1) | (is_compared & is_street) | is_horizon)
    edges = np.hstack([np.add(np.flatnonzero(rows), [[0], [1]]) / rows.size for rows in row_masks])
    return (edges.min(), edges.max()) if edges.size else (0, 1)


def _choose_cropped_column_count(
    shape: Shape, row_range: tuple[float, float], panel_count: int
) -> int:
    height = max(1, round(shape[0] * (row_range[1] - row_range[0])))
    return choose_column_count((height, shape[1]), panel_count)


def _compute_panel_shape(shape: Shape, column_count: int) -> Shape:
    """Return a size that suffices for print, whatever the result's own size."""
    height, width = shape[:2]
    longest_side = min(max(width, 1024), 2048 // column_count) if width >= 2 * height else 900
    zoom = longest_side / max(height, width)
    return max(1, round(height * zoom)), max(1, round(width * zoom))


def _build_epoch_panels(change: ChangeMap, shape: Shape, is_outlined: bool = False) -> list[Panel]:
    panels, outlined = [], change if is_outlined else None
    for epoch, rgb in (("t0", change.t0), ("t1", change.t1)):
        title = epoch.upper()
        if change.details.get(epoch):
            title += f": {_get_input_name(change, epoch)}"
        if epoch == "t1" and abs(change.alignment.yaw_deg) >= 0.5:
            title += f", rotated {abs(change.alignment.yaw_deg):.0f}° to match"
        panels.append(Panel(title, resize_image(rgb, shape), change.camera, outlined))
    return panels


def _get_input_name(change: ChangeMap, epoch: str) -> str:
    """Return an input's file name, with its directory if both inputs have that name."""
    paths = {key: PurePath(str(change.details.get(key))) for key in ("t0", "t1")}
    return "/".join(paths[epoch].parts[-2 if paths["t0"].name == paths["t1"].name else -1 :])


def _build_score_panel(
    change: ChangeMap, shape: Shape, title: str, scale: Scale, is_outlined: bool
) -> Panel:
    rgb = score_panel(resize_nearest(change.score, shape), scale, change.valid)
    return Panel(title, rgb, change.camera, change if is_outlined else None)


def _build_error_panel(change: ChangeMap, shape: Shape, name: str, truth: np.ndarray) -> Panel:
    truth = resize_nearest(truth, change.mask.shape)
    outcome = "no change in either"
    if change.mask.any() or truth.any():
        outcome = f"F1 {count_pixel_outcomes(change.mask, truth).f1:.3f}"
    rgb = error_panel(resize_image(change.t0, shape), change.mask, truth, change.valid)
    return Panel(f"{name} against the ground truth: {outcome}", rgb, change.camera)


def _is_same_pair(first: ChangeMap, second: ChangeMap) -> bool:
    """Return whether both show the same images, apart from size and fine alignment."""
    shape = (8, 16)
    return all(
        np.abs(resize_image(a, shape).astype(int) - resize_image(b, shape)).mean() < tolerance
        for a, b, tolerance in ((first.t0, second.t0, 1), (first.t1, second.t1, 6))
    )


def _get_match_warning(changes: Collection[ChangeMap]) -> str:
    return next((change.warning.capitalize() for change in changes if change.warning), "")


def _build_kind_legend(changes: Collection[ChangeMap]) -> list[Artist]:
    kinds = {region.kind for change in changes for region in change.regions}
    return [
        Patch(fc=convert_to_hex(rgb), ec="k", lw=0.6, ls=KIND_LINE_STYLES[kind], label=kind)
        for kind, rgb in KIND_RGB.items()
        if kind in kinds
    ]


def _build_stripe_legend(
    changes: Collection[ChangeMap], row_range: tuple[float, float]
) -> list[Artist]:
    if all(crop_rows(change.valid, row_range).all() for change in changes):
        return []
    light, dark = map(convert_to_hex, STRIPE_RGB)
    return [Patch(facecolor=light, edgecolor=dark, lw=0.4, hatch="/////", label="not compared")]
