"""The images inside the figures, as RGB arrays without text."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from ..geometry.camera import Shape
from ..geometry.raster import resize_image, resize_nearest
from ..io.atomic import StrPath, write_directory_atomically
from ..io.images import write_image
from ..labels import RegionKind
from ..results.change_map import ChangeMap
from .style import ERROR_RGB, KIND_RGB, STRIPE_RGB, Rgb

_OVERLAY_OPACITY = 0.7
_SCORE_PERCENTILES = (0.2, 99.8)
_THRESHOLD_HEADROOM = 1.25


@dataclass(frozen=True)
class Scale:
    """The scores at the two ends of the colormap."""

    low: float
    high: float

    @classmethod
    def from_scores(cls, scores: Iterable[np.ndarray], thresholds: Iterable[float] = ()) -> Self:
        """Return the scale that spans zero, every threshold, and all scores except outliers."""
        limits = [0.0, *(_THRESHOLD_HEADROOM * threshold for threshold in thresholds)]
        for score in scores:
            sample = score.ravel()[:: 1 + score.size // 50_000]
            if (sample := sample[np.isfinite(sample)].astype(np.float32)).size:
                limits += np.percentile(sample, _SCORE_PERCENTILES).tolist()
        low, high = min(limits), max(limits)
        # Probabilities get the same scale in every figure.
        return cls(low, 1.0 if high <= low or 0.4 < high <= 1 else high)

    @classmethod
    def from_results(cls, changes: Iterable[ChangeMap]) -> Self:
        """Return the common scale of several results."""
        changes = tuple(changes)
        return cls.from_scores((c.score for c in changes), (c.threshold for c in changes))


def score_panel(score: np.ndarray, scale: Scale, valid: np.ndarray | None = None) -> np.ndarray:
    """Return the (H, W, 3) uint8 image of a score map.

    Args:
        score: (H, W) scores. NaN is striped.
        scale: The range of the colormap.
        valid: A bool mask of any size. False is striped.
    """
    is_unknown = np.isnan(score)
    if valid is not None:
        is_unknown |= ~resize_nearest(valid, score.shape)
    levels = np.nan_to_num(score).clip(scale.low, scale.high) - scale.low
    levels = np.rint(levels * (255 / (scale.high - scale.low))).astype(np.uint8)
    bgr = cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS)
    return _draw_stripes(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), is_unknown)


def change_panel(change: ChangeMap, shape: Shape) -> np.ndarray:
    """Return a uint8 RGB image of `shape`: t0 in gray, with each change in its kind's color."""
    kinds, kind_indices = list(KIND_RGB), np.zeros(shape[:2], np.uint8)
    zoom = np.divide(shape[:2], change.mask.shape)[::-1]
    for region in change.regions:
        if region.kind != RegionKind.CHANGED and region.outline:
            rings = [((np.array(ring) + 0.5) * zoom).astype(np.int32) for ring in region.outline]
            cv2.fillPoly(kind_indices, rings, kinds.index(region.kind))
            # Outlines are simplified polygons, so a thick line covers the mask's exact edge.
            cv2.polylines(kind_indices, rings, True, kinds.index(region.kind), 3)
    mask = resize_nearest(change.mask, shape)
    overlays = [(mask & (kind_indices == index), KIND_RGB[k]) for index, k in enumerate(kinds)]
    panel = _blend_overlays(resize_image(change.t0, shape), overlays)
    return _draw_stripes(panel, ~resize_nearest(change.valid, shape))


def error_panel(
    rgb: np.ndarray, mask: np.ndarray, truth: np.ndarray, valid: np.ndarray | None = None
) -> np.ndarray:
    """Return `rgb` in gray, with true positives, false negatives and false positives in color.

    Args:
        rgb: The (H, W, 3) uint8 background, which sets the size.
        mask: The predicted bool mask, of any size.
        truth: The ground-truth bool mask, of any size.
        valid: The pixels that were compared. Others are striped, except for true changes, which
            are false negatives as in every score.
    """
    mask, truth = resize_nearest(mask, rgb.shape), resize_nearest(truth, rgb.shape)
    outcomes = mask & truth, truth & ~mask, mask & ~truth
    panel = _blend_overlays(rgb, list(zip(outcomes, ERROR_RGB.values(), strict=True)))
    if valid is None:
        return panel
    return _draw_stripes(panel, ~resize_nearest(valid, rgb.shape) & ~truth)


def save_panels(
    change: ChangeMap,
    output_directory: StrPath,
    truth: np.ndarray | None = None,
    scale: Scale | None = None,
    overwrite: bool = False,
) -> None:
    """Write t0, t1, score, changes and, given `truth`, errors as PNGs of the previews' size.

    Args:
        change: The result.
        output_directory: The directory for the panels.
        truth: The (H, W) bool ground truth.
        scale: The score's color scale; by default it is fitted to `change`.
        overwrite: Whether to replace existing panels.
    """
    shape = change.t0.shape
    score = resize_nearest(change.score, shape)
    panels = {
        "t0": change.t0,
        "t1": resize_image(change.t1, shape),
        "score": score_panel(score, scale or Scale.from_results([change]), change.valid),
        "changes": change_panel(change, shape),
    }
    if truth is not None:
        panels["errors"] = error_panel(change.t0, change.mask, truth, change.valid)
    with write_directory_atomically(output_directory, overwrite) as temporary_directory:
        for name, rgb in panels.items():
            write_image(temporary_directory / f"{name}.png", rgb, compress_level=3)


def _blend_overlays(rgb: np.ndarray, overlays: list[tuple[np.ndarray, Rgb]]) -> np.ndarray:
    """Blend colors over disjoint masks of a low-contrast gray image, with one lookup table."""
    gray = np.repeat(np.arange(256.0)[:, None], 3, axis=1)
    tables = [60 + 0.65 * gray]
    entries = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.uint16)
    for mask, color in overlays:
        entries += mask * np.uint16(256 * len(tables))
        tables.append(_OVERLAY_OPACITY * np.array(color) + (1 - _OVERLAY_OPACITY) * gray)
    return np.concatenate(tables).astype(np.uint8).take(entries, axis=0)


def _draw_stripes(rgb: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Fill `mask` with diagonal stripes in place, and return `rgb`."""
    rows, columns = np.nonzero(mask)
    period = max(6, max(mask.shape) // 100)
    is_dark = (rows + columns) % period < period // 3
    rgb[rows, columns] = np.array(STRIPE_RGB, np.uint8)[is_dark.view(np.uint8)]
    return rgb
