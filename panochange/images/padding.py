"""Detection of black padding, as opposed to parts of a scene that are dark."""

from typing import Any

import cv2
import numpy as np

from ..geometry.raster import resize_nearest

_MAX_BLACK = 4  # the brightest value that JPEG compression leaves in black padding
_MIN_SIDE_SHARE = 0.25  # of one side of the image, that padding covers
_MAX_ANALYSIS_WIDTH = 1100
_MIN_CONSTANT_SHARE = 0.8  # of padding, that has exactly one value; sensor noise varies
_MAX_NIGHT_MEDIAN = 32  # the median brightness below which a scene may be black in places
_MIN_STEP = 12  # the brightness that most pixels next to padding exceed
_RINGING_PX = 2
_SIDES: tuple[Any, ...] = (np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1])


def find_padding(rgb: np.ndarray) -> np.ndarray | None:
    """Return the (H, W) bool mask of an image's black padding, or None if it has none.

    Padding extends from a side of the image, has a constant value, and ends abruptly. In a night
    photo, whose sky can do the same, its inner edge must also be straight.
    """
    sides = [s for s in _SIDES if (rgb[s].max(axis=1) <= _MAX_BLACK).mean() > _MIN_SIDE_SHARE]
    if not sides:
        return None
    brightness = _compute_brightness(rgb, 1 + rgb.shape[1] // _MAX_ANALYSIS_WIDTH)
    is_black = brightness <= _MAX_BLACK
    if is_black.all():
        return np.ones(rgb.shape[:2], bool)
    if np.median(brightness[::4, ::4][~is_black[::4, ::4]].tolist() or 0) < _MAX_NIGHT_MEDIAN:
        padding = _find_straight_borders(is_black)
    else:
        padding = _find_connected_borders(brightness, is_black, sides)
    if not padding.any():
        return None
    value_counts = np.bincount(brightness[::2, ::2][padding[::2, ::2]], minlength=1)
    if value_counts.max() < _MIN_CONSTANT_SHARE * value_counts.sum():
        return None
    return resize_nearest(_dilate(padding, _RINGING_PX), rgb.shape)


def find_content_box(rgb: np.ndarray) -> tuple[slice, slice] | None:
    """Return the rows and the columns inside black bars, or None if neither side has a bar."""
    if min(rgb[:, 0].max(), rgb[:, -1].max()) > _MAX_BLACK:
        return None
    # JPEG ringing brightens single pixels of a bar, but not the mean of a line.
    rows, columns = (
        np.flatnonzero(_compute_brightness(lines).mean(axis) > 2 * _MAX_BLACK)
        for axis, lines in ((1, rgb[:, ::8]), (0, rgb[::8]))
    )
    if not (len(rows) and len(columns)):
        return None
    return slice(int(rows[0]), int(rows[-1]) + 1), slice(int(columns[0]), int(columns[-1]) + 1)


def _compute_brightness(rgb: np.ndarray, step: int = 1) -> np.ndarray:
    red, green, blue = np.moveaxis(rgb[::step, ::step], 2, 0)
    return np.maximum(np.maximum(red, green), blue)


def _find_connected_borders(
    brightness: np.ndarray, is_black: np.ndarray, sides: list[Any]
) -> np.ndarray:
    """Return the black components that touch `sides`, unless they fade into the scene."""
    label_count, labels = cv2.connectedComponents(is_black.view(np.uint8), connectivity=4)
    is_padding = np.zeros(label_count, bool)
    is_padding[np.concatenate([labels[side] for side in sides])] = True
    is_padding[0] = False
    padding = is_padding[np.asarray(labels, np.int32)]
    outer_ring = _dilate(padding, _RINGING_PX + 1) & ~_dilate(padding, _RINGING_PX)
    if outer_ring.any() and np.median(brightness[outer_ring]) < _MIN_STEP:
        return _find_straight_borders(is_black)
    return padding


def _find_straight_borders(is_black: np.ndarray) -> np.ndarray:
    """Return the full-length black bars beside which most pixels are not black."""
    padding = np.zeros_like(is_black)
    for turn_count in range(4):
        black_shares = np.rot90(is_black, turn_count).mean(axis=1)
        bar_size = int(np.argmax(black_shares < 0.98))
        if bar_size and black_shares[bar_size : bar_size + 2 * _RINGING_PX].min() < 0.5:
            np.rot90(padding, turn_count)[:bar_size] = True
    return padding


def _dilate(mask: np.ndarray, radius: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * radius + 1,) * 2, np.uint8)).view(bool)
