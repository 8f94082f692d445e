"""Images of clouds without color, and of ranges."""

import cv2
import numpy as np

from ..cloud import Cloud, subsample_rows
from .zbuffer import Viewport

EMPTY_RGB = np.array([226, 233, 240], np.uint8)
_RGB_BY_HEIGHT_M = {  # height above the viewpoint
    -3: (120, 120, 125),
    -2: (170, 165, 155),
    -1.2: (205, 190, 160),
    0: (170, 195, 190),
    4: (150, 175, 205),
    15: (205, 205, 220),
}
_GAIN_BY_WINDOWS_PER_TURN = {400: 12, 80: 4}  # the two scales of eye-dome lighting


def shade_panorama(
    cloud: Cloud, index: np.ndarray, range_m: np.ndarray, viewport: Viewport
) -> np.ndarray:
    """Return an (H, W, 3) uint8 image, colored by height and lit by intensity and depth edges.

    Args:
        cloud: The points.
        index: (H, W) point indices, -1 where empty.
        range_m: (H, W) ranges, inf where empty.
        viewport: The camera of those images.
    """
    stops_m, stop_rgb = list(_RGB_BY_HEIGHT_M), np.transpose(list(_RGB_BY_HEIGHT_M.values()))
    heights_m, step_m = np.linspace(stops_m[0], stops_m[-1], 256, retstep=True)
    palette = np.column_stack([np.interp(heights_m, stops_m, channel) for channel in stop_rgb])
    levels = (cloud.xyz[:, 2] - viewport.pose.position[2] - heights_m[0]) / step_m
    palette_indices = levels.clip(0, 255).astype(np.uint8).take(index)
    rgb: np.ndarray = palette.astype(np.uint8).take(palette_indices, axis=0)

    brightness = _compute_eye_dome_lighting(range_m, viewport)
    if cloud.intensity is not None:
        sample = subsample_rows(cloud.intensity, 20_000).astype(float)
        low, high = np.nanquantile(sample, [0.02, 0.98])
        intensity = (cloud.intensity.take(index) - np.float32(low)) / (high - low or 1)
        brightness *= 0.5 + 0.7 * np.sqrt(np.nan_to_num(intensity).clip(0, 1))
    rgb = cv2.multiply(rgb, cv2.cvtColor(brightness, cv2.COLOR_GRAY2RGB), dtype=cv2.CV_8U)
    rgb[index < 0] = EMPTY_RGB
    return rgb


def colorize_ranges(range_m: np.ndarray) -> np.ndarray:
    """Return an (H, W, 3) uint8 image of (H, W) ranges on a logarithmic scale, bright if near."""
    is_valid = np.isfinite(range_m)
    log_range = np.log(np.where(is_valid, range_m, 1))
    sample = subsample_rows(log_range[is_valid], 50_000)
    near, far = np.quantile(sample, [0.005, 0.995]).tolist() if len(sample) else (0, 1)
    levels = ((far - log_range) * (255 / max(far - near, 1e-3))).clip(0, 255)
    bgr = cv2.applyColorMap(levels.astype(np.uint8), cv2.COLORMAP_VIRIDIS)
    bgr[~is_valid] = EMPTY_RGB[::-1]
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)


def _compute_eye_dome_lighting(range_m: np.ndarray, viewport: Viewport) -> np.ndarray:
    """Return an (H, W) brightness that falls with a pixel's depth behind its neighborhood."""
    is_valid = np.isfinite(range_m)
    log_range, weight = np.log(np.where(is_valid, range_m, 1)), is_valid.astype(np.float32)
    border = cv2.BORDER_WRAP if viewport.camera.wraps else cv2.BORDER_REPLICATE
    relative_depth = np.zeros_like(log_range)
    for window_count, gain in _GAIN_BY_WINDOWS_PER_TURN.items():
        radius = max(1, int(viewport.pixels_per_turn) // window_count // 2)
        total, count = (
            cv2.blur(cv2.copyMakeBorder(a, 0, 0, radius, radius, border), (2 * radius + 1,) * 2)
            for a in (log_range, weight)
        )
        relative_depth += gain * (log_range - (total / (count + 1e-6))[:, radius:-radius])
    return 0.9 - 0.35 * np.tanh(relative_depth)
