"""The plots of an evaluation."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..geometry.raster import resize_image
from ..labels import SHREC_LABELS, ObjectLabel
from ..results.change_map import create_preview
from .change import build_error_legend
from .layout import Panel, draw_page
from .panels import error_panel
from .style import (
    FONT_SIZE_PT,
    PAGE_WIDTH_IN,
    PALETTE,
    convert_to_hex,
    escape_label,
    truncate_middle,
)

_DPI = 200
_PANEL_WIDTH_PX = 640
_MAX_NAME_LENGTH = 36
_GRAY, _LIGHT_GRAY = "#777777", "#dddddd"


class PrecisionRecallCurve(NamedTuple):
    """(N,) recalls and precisions over all thresholds, and the pair at the threshold in use."""

    recalls: np.ndarray
    precisions: np.ndarray
    recall: float
    precision: float


def build_error_row(
    name: str,
    title: str,
    t0: np.ndarray,
    t1: np.ndarray,
    mask: np.ndarray,
    truth: np.ndarray,
    valid: np.ndarray,
) -> tuple[Panel, Panel, Panel]:
    """Return the panels of both epochs and of the errors, for `draw_worst_pairs`.

    Args:
        name: The pair's name.
        title: The title of the error panel.
        t0: The earlier (H, W, 3) image.
        t1: The later image.
        mask: The predicted bool mask, of any size.
        truth: The ground-truth bool mask, of any size.
        valid: The compared pixels, of the size of `mask`.
    """
    t0 = create_preview(t0, _PANEL_WIDTH_PX)
    t1, errors = resize_image(t1, t0.shape), error_panel(t0, mask & valid, truth, valid)
    return Panel(f"{name}, t0", t0), Panel("t1", t1), Panel(title, errors)


def draw_worst_pairs(rows: Sequence[Sequence[Panel]]) -> Figure:
    """Draw results of `build_error_row`, one below the other."""
    return draw_page([panel for row in rows for panel in row], 3, legend=build_error_legend())


def draw_precision_recall(
    curves: Mapping[str, PrecisionRecallCurve], changed_share: float
) -> Figure:
    """Draw each method's curve over lines of equal F1, with a marker at its threshold.

    Args:
        curves: The curves by method name.
        changed_share: The fraction of changed pixels, which is the trivial baseline's precision.
    """
    figure = _create_figure(4.6)
    axes = figure.add_subplot()
    for f1 in (0.2, 0.4, 0.6, 0.8, 0.9):
        recall = np.linspace(f1 / (2 - f1), 1, 100)
        axes.plot(recall, f1 * recall / (2 * recall - f1), color=_LIGHT_GRAY, linewidth=0.6)
        axes.text(1.012, recall[0], f"F1 {f1}", size=FONT_SIZE_PT - 1.5, color=_GRAY, va="center")
    handles = []
    for curve, (color, marker, _) in zip(curves.values(), _cycle_styles(), strict=False):
        is_drawn = (curve.recalls > 0) & (len(curve.recalls) > 3)  # a binary mask has no curve
        style: dict[str, Any] = {"color": color, "lw": 1.2, "ls": "-" if marker == "o" else "--"}
        axes.plot(curve.recalls[is_drawn], curve.precisions[is_drawn], **style)
        handles += axes.plot(
            curve.recall, curve.precision, marker=marker, mec="black", mew=0.5, zorder=3, **style
        )
    handles += axes.plot(1, changed_share, "X", color=_GRAY)
    for handle in handles:
        handle.set(clip_on=False, markersize=5)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    _label_axes(axes, "All pixels pooled; a marker is the threshold used", "Recall", "Precision")
    _draw_legend(figure, handles, [*curves, "everything changed"])
    return figure


def draw_confusion_matrices(matrices: Mapping[str, Sequence[Sequence[int]]]) -> Figure:
    """Draw each method's (true, predicted) counts, colored by the fraction of the true class."""
    column_count = min(len(matrices), 3)
    row_count = -(-len(matrices) // column_count)
    figure = _create_figure(0.9 + row_count * 1.9)
    for index, (name, counts) in enumerate(matrices.items()):
        axes, matrix = figure.add_subplot(row_count, column_count, index + 1), np.array(counts)
        fractions = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
        axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        for (y, x), count in np.ndenumerate(matrix):
            color = "white" if fractions[y, x] > 0.6 else "black" if count else "#aaaaaa"
            axes.text(x, y, str(count), ha="center", va="center", size=FONT_SIZE_PT - 0.5, c=color)
        row, column = divmod(index, column_count)
        is_last_row, is_first_column = row == row_count - 1, column == 0
        axes.set(xticks=[], yticks=[])
        if is_last_row:
            axes.set_xticks(range(len(ObjectLabel)), list(ObjectLabel), rotation=40, ha="right")
        if is_first_column:
            axes.set_yticks(range(len(SHREC_LABELS)), SHREC_LABELS)
        title = truncate_middle(name, _MAX_NAME_LENGTH)
        _label_axes(axes, title, "Predicted" * is_last_row, "True" * is_first_column)
    if column_count == 1:
        figure.set_figwidth(PAGE_WIDTH_IN / 2)
    return figure


def draw_per_class_scores(scores: Mapping[str, Mapping[str, Mapping[str, float | None]]]) -> Figure:
    """Draw a bar chart for each metric, from `scores[metric][method][class]`."""
    figure = _create_figure(0.5 + 1.9 * len(scores))
    for index, (metric, methods) in enumerate(scores.items()):
        axes, width = figure.add_subplot(len(scores), 1, index + 1), 0.8 / len(methods)
        handles: list[Any] = []
        for values, (color, _, hatch) in zip(methods.values(), _cycle_styles(), strict=False):
            lefts = np.arange(len(SHREC_LABELS)) - 0.4 + len(handles) * width
            heights = [values[label] or 0 for label in SHREC_LABELS]
            style: dict[str, Any] = {"color": color, "hatch": hatch, "ec": "black", "lw": 0.3}
            handles.append(axes.bar(lefts, heights, width, align="edge", **style)[0])
        axes.set_xticks(range(len(SHREC_LABELS)), SHREC_LABELS)
        axes.set(ylim=(0, 1), axisbelow=True)
        axes.grid(axis="y", color=_LIGHT_GRAY, linewidth=0.5)
        axes.spines[["top", "right"]].set_visible(False)
        _label_axes(axes, "", "", metric)
    _draw_legend(figure, handles, list(methods))
    return figure


def _create_figure(height_in: float) -> Figure:
    return Figure(figsize=(PAGE_WIDTH_IN, height_in), dpi=_DPI, layout="constrained")


def _cycle_styles() -> Iterator[tuple[str, str, str]]:
    """Yield a color, a marker and a hatch; the last two change when the palette is exhausted."""
    patterns = (("o", ""), ("s", "////"), ("^", "...."))
    return itertools.cycle((convert_to_hex(rgb), *p) for p in patterns for rgb in PALETTE)


def _label_axes(axes: Axes, title: str, x_label: str, y_label: str) -> None:
    escape_label(axes.set_title(title, loc="left", size=FONT_SIZE_PT))
    axes.set_xlabel(x_label, size=FONT_SIZE_PT)
    axes.set_ylabel(y_label, size=FONT_SIZE_PT)
    axes.tick_params(labelsize=FONT_SIZE_PT - 0.5, length=2, width=0.4)
    axes.spines[:].set_linewidth(0.4)


def _draw_legend(figure: Figure, handles: Sequence[Artist], names: Sequence[str]) -> None:
    labels = [truncate_middle(name, _MAX_NAME_LENGTH) for name in names]
    legend = figure.legend(
        handles, labels, loc="outside right upper", frameon=False, fontsize=FONT_SIZE_PT
    )
    for text in legend.get_texts():
        escape_label(text)
