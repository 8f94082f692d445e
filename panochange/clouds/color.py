"""Color change of surfaces, in a log-opponent color space with laser intensity."""

from dataclasses import dataclass

import numpy as np

from .cloud import subsample_rows
from .residuals import PreparedScan, UnmatchedPoints
from .voxel_cloud import NEIGHBOR_COUNT

# Red-green, yellow-blue and brightness. In logarithms, the light's intensity changes only the last.
_OPPONENT_AXES = np.array([[0.71, -0.71, 0], [0.41, 0.41, -0.82], [0.33, 0.33, 0.33]], np.float32).T
_LOG_TABLE = np.log(np.arange(256, dtype=np.float32) + 20)  # the offset limits noise in shadows
_STATISTICS_SAMPLE_COUNT = 20_000


@dataclass(frozen=True)
class ColorMetric:
    """The weights of `compute_color_distance`. The defaults were tuned on simulated streets.

    Attributes:
        threshold: The weighted difference that gives a distance of 1.
        red_weight: Of the red-green difference.
        brightness_weight: Of a brightness difference, which may be a shadow.
        confirmed_brightness_weight: Of the part of it that the laser intensity shows too.
        sunlight_yellowness: The yellow-blue difference that is expected per unit of brightness.
    """

    threshold: float = 0.35
    red_weight: float = 1.0
    brightness_weight: float = 0.27
    confirmed_brightness_weight: float = 0.8
    sunlight_yellowness: float = 0.0


def compute_color_features(rgb: np.ndarray, intensity: np.ndarray | None = None) -> np.ndarray:
    """Return (N, 4) float32 logarithms: red-green, yellow-blue, brightness and laser intensity.

    Args:
        rgb: (N, 3) uint8 colors.
        intensity: (N,) intensities on any scale, which are normalized by their own range. Without
            them, the last feature is 0.
    """
    features = np.zeros((len(rgb), 4), np.float32)
    features[:, :3] = _LOG_TABLE.take(rgb) @ _OPPONENT_AXES
    if intensity is not None and len(intensity):
        intensity = np.nan_to_num(intensity.astype(np.float32))
        low, high = np.quantile(subsample_rows(intensity, _STATISTICS_SAMPLE_COUNT), [0.005, 0.995])
        features[:, 3] = np.log(((intensity - low) / (high - low or 1)).clip(0, 2) + 0.1)
    return features


def compute_color_distance(
    difference: np.ndarray,
    metric: ColorMetric = ColorMetric(),
) -> np.ndarray:
    """Return the (...,) norms of (..., 4) differences of color features; above 1 is a change.

    A shadow changes the brightness as paint does, but leaves the laser intensity unchanged.
    """
    red, yellow, brightness, intensity = np.moveaxis(difference, -1, 0)
    confirmed = np.minimum(abs(brightness), abs(intensity)) * (brightness * intensity > 0)
    gray = np.maximum(
        metric.brightness_weight * abs(brightness), metric.confirmed_brightness_weight * confirmed
    )
    red, yellow = metric.red_weight * red, yellow - metric.sunlight_yellowness * brightness
    return np.sqrt(red * red + yellow * yellow + gray * gray) / metric.threshold


def score_color_change(unmatched: UnmatchedPoints) -> np.ndarray:
    """Return the (M,) color distance of each voxel of `unmatched.source`; above 1 is a change.

    A global color cast is subtracted, and a texture that is displaced by a few points is matched.
    """
    scans = unmatched.source, unmatched.target
    source, target = (scan.voxel_cloud for scan in scans)
    scores = np.zeros(len(source), np.float32)
    if any(scan.cloud.rgb is None for scan in scans):
        return scores
    use_intensity = all(scan.cloud.intensity is not None for scan in scans)
    (source_features, source_has_color), (target_features, target_has_color) = (
        _compute_scan_features(scan, use_intensity) for scan in scans
    )
    nearest = unmatched.nearest_indices
    is_matched = unmatched.score <= unmatched.threshold_m
    matched = np.flatnonzero(is_matched & source_has_color & target_has_color[nearest])
    if not len(matched):
        return scores
    differences = source_features[matched] - target_features[nearest[matched]]
    color_cast = np.median(subsample_rows(differences, _STATISTICS_SAMPLE_COUNT), axis=0)
    scores[matched] = compute_color_distance(differences - color_cast)

    candidates = np.flatnonzero(scores > 1)
    points = source.points[candidates]
    neighbor_features = target_features[target.find_nearest(points, NEIGHBOR_COUNT)[1]]
    differences = source_features[candidates, None] - color_cast - neighbor_features
    scores[candidates] = compute_color_distance(differences).min(axis=1)
    radii_m, neighbors = source.find_nearest(points, 2 * NEIGHBOR_COUNT + 1)
    # The color of a much sparser target is unknown between its points.
    is_sampled = unmatched.distance_m[candidates] <= radii_m[:, -1].clip(unmatched.threshold_m)
    scores[candidates] = np.median(scores[neighbors], axis=1) * is_sampled
    return scores


def _compute_scan_features(
    scan: PreparedScan, use_intensity: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the voxels' color features, and which have color: files store none as black."""
    cloud, indices = scan.cloud, scan.voxel_cloud.source_indices
    assert cloud.rgb is not None
    rgb = cloud.rgb.take(indices, axis=0)
    intensity = cloud.intensity[indices] if use_intensity and cloud.intensity is not None else None
    return compute_color_features(rgb, intensity), (rgb[:, 0] | rgb[:, 1] | rgb[:, 2]) > 0
