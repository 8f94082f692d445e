"""Per-voxel statistics of how the frames agree, within each date and between the dates.

A voxel on a surface has one color in every frame that sees it, and an empty voxel shows a
different background in each. Its color is taken from the medoid: the view that agrees best with
the others, which tolerates occlusion in the rest. All arithmetic is on uint8 planes, for speed.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from .sampling import LEVEL_COUNT, STATIC, TRANSIENT, VIEW_COUNT, Band, Grid, sample_bands

FEATURE_COUNT = 16
_VALUES = np.arange(256)
_AGREEMENTS = np.uint8(255 // (VIEW_COUNT - 1) / (1 + (_VALUES / 9) ** 2))
_COMPRESSED_DISTANCES = np.uint8(255 * _VALUES / (_VALUES + 16))
_STRETCHED_COLORS = np.uint8(128 + 127 * np.tanh((_VALUES - 128) / 50))
# Two views of one parked car agree at every voxel that the car hides.
_VIEW_WEIGHTS = np.uint8(np.interp(_VALUES, (STATIC, TRANSIENT), (255, 150)))
_CROSS_DATE_BRIGHTNESS_WEIGHT = 0.35  # shadows move between the dates


class _DateSamples(NamedTuple):
    """One date's (3, H, W) colors and (H, W) masks per view, their medoid, and their features."""

    colors: np.ndarray
    invalid_masks: list[np.ndarray]
    medoid: np.ndarray
    features: list[np.ndarray]


def compute_features(bands_by_date: Sequence[Sequence[Band]], grid: Grid) -> np.ndarray:
    """Return the uint8 (2, along, away, LEVEL_COUNT, FEATURE_COUNT) features of both dates."""
    dates = [_summarize_date(bands, grid) for bands in bands_by_date]
    medoid_distance = _compute_distance(dates[0].medoid, dates[1].medoid)
    features = np.empty((2, *medoid_distance.shape, FEATURE_COUNT), np.uint8)
    for index, (current, other) in enumerate(itertools.permutations(dates)):
        distances = _sort_distances(current.medoid, other, _CROSS_DATE_BRIGHTNESS_WEIGHT)[:3]
        compressed = [cv2.LUT(d, _COMPRESSED_DISTANCES) for d in (*distances, medoid_distance)]
        cv2.merge([*current.features, *compressed], features[index])
    return features.reshape(2, *grid.shape, LEVEL_COUNT, FEATURE_COUNT)


def _summarize_date(bands: Sequence[Band], grid: Grid) -> _DateSamples:
    samples = sample_bands(bands, grid)
    colors, states = samples[:, :3], samples[:, 3]
    offsets = 128 - np.mean([band.mean_color for band in bands], axis=0)
    for view, (channel, offset) in itertools.product(colors, enumerate(offsets.tolist())):
        cv2.addWeighted(view[channel], 1, view[channel], 0, offset, view[channel])
    invalid_masks: list[np.ndarray] = [
        cv2.threshold(s, STATIC - 8, 255, cv2.THRESH_BINARY_INV)[1] for s in states
    ]

    supports: list[np.ndarray] = [1 & ~mask for mask in invalid_masks]
    for first, second in itertools.combinations(range(VIEW_COUNT), 2):
        distance = _compute_distance(colors[first], colors[second])
        agreement: Any = cv2.LUT(
            distance | invalid_masks[first] | invalid_masks[second], _AGREEMENTS
        )
        supports[first] += agreement
        supports[second] += agreement
    medoid, best_support = colors[0].copy(), np.zeros_like(states[0])
    for view, state, support in zip(colors, states, supports, strict=True):
        weighted = cv2.multiply(support, cv2.LUT(state, _VIEW_WEIGHTS), scale=1 / 255)
        is_better = cv2.compare(weighted, best_support, cv2.CMP_GT)
        np.maximum(best_support, weighted, out=best_support)
        for source, target in zip(view, medoid, strict=True):
            cv2.copyTo(source, is_better, target)

    stretched = [cv2.LUT(channel, _STRETCHED_COLORS) for channel in medoid]
    date = _DateSamples(colors, invalid_masks, medoid, stretched)
    date.features.extend(
        cv2.LUT(distance, _COMPRESSED_DISTANCES) for distance in _sort_distances(medoid, date)[1:]
    )
    averaged = (supports, list(colors[:, 0]), list(states), invalid_masks)
    date.features.extend(
        np.asarray(sum(plane // VIEW_COUNT for plane in planes)) for planes in averaged
    )
    date.features.append(np.min(states | invalid_masks, axis=0))
    return date


def _compute_distance(
    first: np.ndarray, second: np.ndarray, brightness_weight: float = 1.0
) -> np.ndarray:
    """Return the (H, W) maximum norm of the difference of two (3, H, W) colors."""
    brightness, red, blue = map(cv2.absdiff, first, second, strict=True)
    if brightness_weight != 1:
        brightness = cv2.convertScaleAbs(brightness, alpha=brightness_weight)
    return cv2.max(brightness, cv2.max(red, blue))


def _sort_distances(
    color: np.ndarray, date: _DateSamples, brightness_weight: float = 1.0
) -> list[np.ndarray]:
    """Return per voxel the ascending distances from `color` to the views; 255 to invalid ones."""
    distances = [
        _compute_distance(color, view, brightness_weight) | mask
        for view, mask in zip(date.colors, date.invalid_masks, strict=True)
    ]
    # A sorting network is much faster than `np.sort` along a short axis.
    for low, high in itertools.combinations(range(VIEW_COUNT), 2):
        pair = distances[low], distances[high]
        distances[low], distances[high] = cv2.min(*pair), cv2.max(*pair)
    return distances
