"""Cutouts: RGBA images of objects, which training inserts into scenes."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from ..images.reading import read_photo
from .feature_projection import list_camvid_files, read_camvid_labels

# CamVid's label values: poles with signs, trees, fences, cars, and pedestrians with cyclists.
_CAMVID_OBJECTS = ((2, 6), (5,), (7,), (8,), (9, 10))
_MIN_AREA_PX, _MIN_SIDE_PX = 500, 14


@cache
def read_camvid_cutouts(root: Path) -> list[np.ndarray]:
    """Return the objects in CamVid's `train` split under `root` as uint8 (h, w, 4) cutouts."""
    cutouts = []
    for photo_path, label_path in list_camvid_files(root, "train"):
        rgb, classes = read_photo(photo_path).rgb, read_camvid_labels(label_path)
        for values in _CAMVID_OBJECTS:
            mask = np.isin(classes, values).view(np.uint8)
            _, labels, boxes, _ = cv2.connectedComponentsWithStats(mask)
            for label, (x, y, width, height, area) in enumerate(boxes[1:], 1):
                if area >= _MIN_AREA_PX and max(_MIN_SIDE_PX, width / 3.5) <= height:
                    window = np.s_[y : y + height, x : x + width]
                    alpha = (labels[window] == label) * np.uint8(255)
                    cutouts.append(np.dstack([rgb[window], alpha]))
    return cutouts


def sample_cutout(
    cutouts: Sequence[np.ndarray], rgb: np.ndarray, foreground: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return a random uint8 (h, w, 4) cutout: one of `cutouts`, a photo patch, or a painted shape.

    Args:
        cutouts: Real objects; may be empty.
        rgb: The uint8 (H, W, 3) photo that patches are taken from.
        foreground: bool (H, W), where it shows neither sky nor ground.
        rng: The source of randomness.
    """
    choice = rng.random()
    if cutouts and choice < 0.45:
        return cutouts[int(rng.integers(len(cutouts)))][:, :: rng.choice([-1, 1])]
    size = np.maximum(6, 48 * np.exp(rng.normal((-0.1, 0), 0.4))).astype(int).tolist()
    if choice < 0.75:
        # A patch of the scene itself is found only by comparing the dates.
        pixels = np.argwhere(foreground[::4, ::4]) * 4
        y, x = pixels[rng.integers(len(pixels))] if len(pixels) else (0, 0)
        texture = cv2.getRectSubPix(rgb, size, (float(x), float(y)))
        if cutouts and rng.random() < 0.4:
            texture = cv2.resize(cutouts[int(rng.integers(len(cutouts)))][..., :3].copy(), size)
        paint_share = rng.choice([0, 0, 0.4, 0.7])
        texture = texture * (1 - paint_share) + _sample_color(rng) * paint_share
    else:
        texture = _paint_surface(size, rng)
    alpha = np.full(size[::-1], 255, np.uint8)
    if corner_count := int(rng.choice([0, 0, 0, 3, 5, 6, 8, 16])):
        angles = np.arange(corner_count) * 2 * np.pi / corner_count + rng.normal(0, 0.3)
        radii = rng.uniform(0.85, 1.15, (corner_count, 1)) / 2
        outline = (0.5 + radii * np.stack([np.sin(angles), -np.cos(angles)], 1)) * size
        alpha = cv2.fillPoly(0 * alpha, [outline.astype(np.int32)], (255,))
    return np.dstack([texture.astype(np.uint8), alpha])


def _sample_color(rng: np.random.Generator) -> np.ndarray:
    color = rng.uniform(10, 245, 3)
    return color + (color.mean() - color) * rng.choice([0, 0, 0.5, 0.9])


def _paint_surface(size: list[int], rng: np.random.Generator) -> np.ndarray:
    """Return a plain surface with a few bands, patches and shaded faces, as a bin or a sign has."""
    width, height = size
    surface = np.tile(_sample_color(rng), (height, width, 1))
    for _ in range(rng.choice([0, 0, 1, 2, 5])):
        (top, bottom), (left, right) = (
            np.sort(rng.integers(n + 1, size=2)) for n in (height, width)
        )
        surface[top:bottom, slice(left, right) if rng.random() < 0.5 else slice(None)] = (
            _sample_color(rng)
        )
    surface[:, : rng.integers(width)] *= rng.uniform(0.55, 1)
    surface[: rng.integers(height // 4 + 1)] *= rng.uniform(0.8, 1.3)
    return (surface + rng.normal(0, rng.uniform(0, 8), (height, width, 1))).clip(0, 255)
