"""Photometric augmentation: other lighting, another camera, repainted surfaces."""

from typing import Any

import cv2
import numpy as np


def augment_lighting(
    rgb: np.ndarray, rng: np.random.Generator, may_blur: bool = True
) -> np.ndarray:
    """Return uint8 (H, W, 3) `rgb` with random exposure, color, shadows, noise and compression.

    Args:
        rgb: The image.
        rng: The source of randomness.
        may_blur: Whether the resolution may also be reduced.
    """
    height, width = rgb.shape[:2]
    gamma = np.float32(np.exp(rng.uniform(-0.45, 0.45)))
    linear = cv2.LUT(rgb, (np.arange(256, dtype=np.float32) / 255) ** gamma)
    saturation = rng.uniform(0.5, 1.6)
    gains = np.exp(rng.uniform(-0.45, 0.4) + rng.normal(0, 0.09, 3))
    color_matrix = gains[:, None] * (saturation * np.eye(3) + (1 - saturation) / 3)
    values: Any = cv2.transform(linear, color_matrix)
    illumination = np.exp(0.15 * _generate_smooth_noise(rgb.shape, 6, rng))
    if rng.random() < 0.6:
        noise = _generate_smooth_noise(rgb.shape, int(rng.integers(8, 24)), rng)
        shadow = cv2.GaussianBlur((noise > 0.5).astype(np.float32), (0, 0), rng.uniform(0.7, 4))
        illumination *= 1 - rng.uniform(0.2, 0.6) * shadow
    values *= illumination[..., None]
    if rng.random() < 0.3:
        values += (0.8 - values) * rng.uniform(0, 0.3)  # haze
    values += rng.uniform(0, 0.015) * rng.standard_normal(rgb.shape, np.float32)
    result: np.ndarray = (values.clip(0, 1) * 255).astype(np.uint8)
    if may_blur and rng.random() < 0.5:
        scale = rng.uniform(0.28, 0.8)
        result = cv2.resize(result, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        result = cv2.resize(result, (width, height), interpolation=cv2.INTER_CUBIC)
    _, encoded = cv2.imencode(".jpg", result, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(25, 95))])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))


def repaint_surfaces(
    rgb: np.ndarray, foreground: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Recolor a few uniformly colored patches, keeping their shading.

    Args:
        rgb: uint8 (H, W, 3).
        foreground: bool (H, W), where patches may lie.
        rng: The source of randomness.

    Returns:
        The new image, and the bool (H, W) mask of the patches.
    """
    result, changed = rgb.copy(), np.zeros(rgb.shape[:2], bool)
    pixels, smoothed = np.argwhere(foreground), cv2.medianBlur(rgb, 3)
    for y, x in pixels[rng.integers(len(pixels), size=10)] if len(pixels) else ():
        radius = int(rng.integers(8, 30))
        window = np.s_[max(0, y - radius) : y + radius, max(0, x - radius) : x + radius]
        is_similar = np.abs(smoothed[window] - smoothed[y, x].astype(int)).max(2) < 22
        is_similar &= foreground[window]
        labels = cv2.connectedComponents(is_similar.view(np.uint8), connectivity=4)[1]
        patch = labels == labels[min(y, radius), min(x, radius)]
        old_colors, color = rgb[window][patch] + 5.0, rng.integers(20, 230, 3)
        hue_change = np.ptp(np.log(color / old_colors.mean(0)))
        if 40 < len(old_colors) < 0.6 * patch.size and hue_change > 0.8:
            shading = old_colors.mean(1, keepdims=True) / old_colors.mean()
            result[window][patch] = (color * shading).clip(0, 255)
            changed[window] |= patch
    return result, changed


def _generate_smooth_noise(
    shape: tuple[int, ...], column_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return (H, W) noise of about unit variance that is continuous across the seam."""
    row_count = max(2, column_count * shape[0] // shape[1])
    noise = rng.standard_normal((row_count, column_count), np.float32)
    noise[:, -1] = noise[:, 0]
    return cv2.resize(noise, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)
