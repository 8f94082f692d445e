"""Page layout: titled images in a grid, with angle ticks, a legend and a colorbar.

Positions are computed here in whole pixels, since a layout engine would draw everything twice.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.transforms import Affine2D

from ..geometry.camera import Camera, Shape, wrap_angle_deg
from ..geometry.raster import resize_image
from ..labels import RegionKind
from ..results.change_map import ChangeMap
from .panels import Scale
from .style import (
    FONT_SIZE_PT,
    KIND_RGB,
    PAGE_WIDTH_IN,
    SCORE_COLORMAP,
    VERMILION,
    convert_to_hex,
    escape_label,
    truncate_middle,
)

# Kinds differ in line style too, for grayscale prints.
KIND_LINE_STYLES: dict[str, Any] = {
    RegionKind.CHANGED: "solid",
    RegionKind.ADDED: "solid",
    RegionKind.REMOVED: (0, (4, 1.5)),
    RegionKind.RECOLORED: (0, (1, 1)),
}
_MARGIN_IN = 0.2
_COLUMN_GAP_IN = 0.14
_TITLE_HEIGHT_IN = 0.21
_BEARING_TICKS_IN = 0.15
_ELEVATION_TICKS_IN = 0.2
_FOOTER_HEIGHT_IN = 0.44
_COLORBAR_WIDTH_IN = 2.0
_TICK_STYLE: dict[str, Any] = {"labelsize": FONT_SIZE_PT - 1, "length": 2, "width": 0.4, "pad": 1.5}


@dataclass(frozen=True)
class Panel:
    """One image of a page.

    Attributes:
        title: The text above it.
        rgb: The (H, W, 3) uint8 image.
        camera: If it is a panorama's, the panel gets angle ticks.
        outlined: A result whose regions are outlined on top.
        row_range: The displayed part, as fractions of the height from the top.
    """

    title: str
    rgb: np.ndarray
    camera: Camera | None = None
    outlined: ChangeMap | None = None
    row_range: tuple[float, float] = (0, 1)

    @property
    def cropped_rgb(self) -> np.ndarray:
        """The displayed rows of `rgb`."""
        return crop_rows(self.rgb, self.row_range)


def crop_rows(image: np.ndarray, row_range: tuple[float, float]) -> np.ndarray:
    """Return the rows between two fractions of the image's height."""
    top, bottom = (round(fraction * len(image)) for fraction in row_range)
    return image[top:bottom]


def choose_column_count(shape: Shape, panel_count: int) -> int:
    """Return the number of columns that suits `panel_count` images of `shape`."""
    aspect = shape[1] / shape[0]
    if aspect >= 3:
        return 1 if panel_count <= 1.35 * aspect else 2  # one column while it fits on a page
    if aspect >= 1:
        return 3 if aspect < 1.9 and (panel_count == 3 or panel_count > 4) else min(panel_count, 2)
    return min(panel_count, 4)


def draw_page(
    panels: Sequence[Panel],
    column_count: int,
    *,
    legend: Sequence[Artist] = (),
    scale: Scale | None = None,
    threshold: float | None = None,
    warning: str = "",
) -> Figure:
    """Return a page-wide figure whose first axes are the panels, row by row.

    Args:
        panels: The images.
        column_count: The number of panels per row.
        legend: The legend's labeled handles.
        scale: The range of the colorbar; None omits it.
        threshold: A score to mark on the colorbar.
        warning: Text to show prominently at the top.
    """
    rows = [panels[start : start + column_count] for start in range(0, len(panels), column_count)]
    left_in = _MARGIN_IN + _ELEVATION_TICKS_IN * any(is_tall_panorama(r[0].camera) for r in rows)
    column_pitch_in = (PAGE_WIDTH_IN - left_in - _MARGIN_IN + _COLUMN_GAP_IN) / column_count
    cell_width_in = column_pitch_in - _COLUMN_GAP_IN
    dpi = float(np.clip(max(panel.rgb.shape[1] for panel in panels) / cell_width_in, 150, 300))
    cell_width_px = round(cell_width_in * dpi)

    boxes, top = [], round(dpi * (0.03 + _TITLE_HEIGHT_IN * bool(warning)))
    for row in rows:
        top += round(dpi * _TITLE_HEIGHT_IN)
        sizes = [_fit_to_cell(panel.cropped_rgb.shape, cell_width_px) for panel in row]
        for column, size in enumerate(sizes):
            boxes.append((round(dpi * (left_in + column * column_pitch_in)), top, *size))
        top += max(height for _, height in sizes)
    footer_in = _BEARING_TICKS_IN * any(_is_panorama(panel.camera) for panel in rows[-1])
    footer_in += _FOOTER_HEIGHT_IN if scale else _TITLE_HEIGHT_IN + 0.06 if legend else 0.08
    page_px = np.array([round(PAGE_WIDTH_IN * dpi), top + round(footer_in * dpi)])

    # Slightly oversized, since matplotlib rounds the pixel size down.
    figure = Figure(figsize=tuple((page_px + 1e-3) / dpi), dpi=dpi, layout="none")  # type: ignore[arg-type]
    FigureCanvasAgg(figure)  # titles are measured with the renderer that then draws them
    for index, (panel, (x, y, width, height)) in enumerate(zip(panels, boxes, strict=True)):
        box = np.array([x, page_px[1] - y - height, width, height]) / np.tile(page_px, 2)
        axes = figure.add_axes(tuple(box))
        _draw_title(axes, panel.title, cell_width_px)
        _draw_panel(axes, panel, (height, width))
        _draw_ticks(axes, panel, index + column_count >= len(panels), index % column_count == 0)
    left, inch = left_in / PAGE_WIDTH_IN, dpi / page_px[1]
    if warning:
        label = escape_label(figure.text(left, 1 - 0.07 * inch, warning, va="top", weight="bold"))
        label.set(size=FONT_SIZE_PT + 1, color=convert_to_hex(VERMILION))
    if legend:
        figure.legend(
            handles=list(legend),
            loc="center left",
            bbox_to_anchor=(left, (0.24 if scale else 0.14) * inch),
            ncols=len(legend) if len(legend) <= 4 or not scale else 3,
            fontsize=FONT_SIZE_PT - 0.5,
            frameon=False,
            borderaxespad=0,
            borderpad=0,
            columnspacing=1.2,
            handletextpad=0.5,
        )
    if scale:
        box_in = PAGE_WIDTH_IN - _MARGIN_IN - _COLORBAR_WIDTH_IN, 0.2, _COLORBAR_WIDTH_IN, 0.08
        box = np.array(box_in) * dpi / np.tile(page_px, 2)
        _draw_colorbar(figure.add_axes(tuple(box)), scale, threshold)
    return figure


def draw_colorbar_figure(scale: Scale) -> Figure:
    """Return a figure of the colorbar alone, to accompany exported panels."""
    figure = Figure(figsize=(_COLORBAR_WIDTH_IN + 0.8, 0.5), dpi=300, layout="none")  # type: ignore[arg-type]
    _draw_colorbar(figure.add_axes((0.2, 0.45, 0.72, 0.2)), scale, None)
    return figure


def is_tall_panorama(camera: Camera | None) -> bool:
    """Return whether `camera` covers most of the sphere, unlike a strip or a pinhole image."""
    return camera is not None and _is_panorama(camera) and camera.top_deg - camera.bottom_deg > 120


def _is_panorama(camera: Camera | None) -> bool:
    return camera is not None and camera.projection != "perspective"


def _fit_to_cell(shape: Shape, cell_width_px: int) -> tuple[int, int]:
    """Return an image's width and height in a cell that is at most twice as high as wide."""
    zoom = min(cell_width_px / shape[1], 2 * cell_width_px / shape[0])
    return max(1, round(shape[1] * zoom)), max(1, round(shape[0] * zoom))


def _draw_title(axes: Axes, text: str, max_width_px: int) -> None:
    # An explicit y skips matplotlib's slow automatic positioning.
    title = escape_label(axes.set_title(text, loc="left", y=1, pad=3, size=FONT_SIZE_PT))
    while (overflow := title.get_window_extent().width / max_width_px) > 1:
        title.set_text(truncate_middle(title.get_text(), int(len(title.get_text()) / overflow)))


class _PixelExactImage(AxesImage):
    """An RGB image that is copied to the canvas when it has the size of its axes.

    matplotlib would resample it in floating point, which takes as long as the rest of the figure.
    """

    def make_image(self, renderer: Any, magnification: float = 1, unsampled: bool = False) -> Any:
        rgb, box = np.asarray(self.get_array()), self.get_window_extent()
        if unsampled or magnification != 1 or not np.allclose(box.size, rgb.shape[1::-1]):
            return super().make_image(renderer, magnification, unsampled)
        return cv2.cvtColor(rgb[::-1], cv2.COLOR_RGB2RGBA), *np.round(box.min), Affine2D()


def _draw_panel(axes: Axes, panel: Panel, shape: Shape) -> None:
    """Draw the image and its outlines. Data coordinates run from 0 to 1 over the whole image."""
    extent = (0, 1, panel.row_range[1], panel.row_range[0])
    image = _PixelExactImage(axes, extent=extent, interpolation="none")
    image.set(data=resize_image(panel.cropped_rgb, shape), clip_path=axes.patch)
    axes.add_image(image)
    axes.set(xlim=extent[:2], ylim=extent[2:])
    axes.spines[:].set_linewidth(0.4)
    if panel.outlined is None:
        return
    size, line_width_pt = panel.outlined.mask.shape[::-1], 0.4 + 0.6 * axes.get_position().width
    for kind, rgb in KIND_RGB.items():
        regions = [region for region in panel.outlined.regions if region.kind == kind]
        rings = [(np.array(ring) + 0.5) / size for region in regions for ring in region.outline]
        if rings:  # a dark line underneath keeps them visible on any background
            for color, width_pt, style in (
                ("#000000a0", 1.7 * line_width_pt, "solid"),
                (convert_to_hex(rgb), line_width_pt, KIND_LINE_STYLES[kind]),
            ):
                lines = PolyCollection(rings, facecolor="none", edgecolor=color, linewidth=width_pt)
                lines.set(linestyle=style, joinstyle="round")
                axes.add_collection(lines, autolim=False)


def _draw_ticks(axes: Axes, panel: Panel, is_last_row: bool, is_first_column: bool) -> None:
    """Draw bearings below the last row of panoramas, and elevations left of the first column."""
    camera = panel.camera
    axes.xaxis.set_visible(is_last_row and _is_panorama(camera))
    axes.yaxis.set_visible(is_first_column and is_tall_panorama(camera))
    if camera is None:
        return
    axes.tick_params(**_TICK_STYLE)
    (left, right), (top, bottom) = camera.compute_angles((0, 1), panel.row_range, (1, 1))
    if axes.xaxis.get_visible():
        step = 45 if axes.get_position().width > 0.5 or camera.span_deg < 200 else 90
        # Ticks at the edges are omitted, as they would collide with the next panel's.
        angles = [a for a in range(-360, 361, step) if left < a < min(right, left + 360)]
        labels = [_format_angle(round(wrap_angle_deg(angle))) for angle in angles]
        axes.set_xticks([(angle - left) / camera.span_deg for angle in angles], labels)
    if axes.yaxis.get_visible():
        angles = [a for a in range(-60, 61, 30) if bottom + 2 < a < top - 2]
        rays = np.array([(0, np.cos(angle), np.sin(angle)) for angle in np.radians(angles)])
        rows = camera.project(rays.reshape(-1, 3), (1, 1))[1]
        axes.set_yticks(rows, list(map(_format_angle, angles)))


def _format_angle(angle_deg: int) -> str:
    return f"{angle_deg:+d}°".replace("-", "\N{MINUS SIGN}") if angle_deg else "0°"


def _draw_colorbar(axes: Axes, scale: Scale, threshold: float | None) -> None:
    mappable = ScalarMappable(Normalize(scale.low, scale.high), SCORE_COLORMAP)
    axes.figure.colorbar(mappable, axes, orientation="horizontal")
    axes.spines[:].set_linewidth(0.4)
    axes.tick_params(**_TICK_STYLE)
    text_style: dict[str, Any] = {"size": FONT_SIZE_PT - 0.5, "transform": axes.transAxes}
    axes.text(-0.04, 0.4, "score", ha="right", va="center", **text_style)
    if threshold is not None:
        axes.axvline(threshold, color="white", linewidth=2)
        axes.axvline(threshold, color="black", linewidth=0.7)
        x = min(0.8, (threshold - scale.low) / (scale.high - scale.low))
        axes.text(x, 1.35, f"threshold {threshold:.3g}", ha="center", **text_style)
