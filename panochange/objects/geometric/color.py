"""The color change score of an object: the difference that illumination does not explain."""

from dataclasses import replace

import numpy as np
from pykdtree.kdtree import KDTree

from ...clouds.cloud import subsample_rows
from ...clouds.color import ColorMetric, compute_color_distance, compute_color_features
from ...clouds.voxel_cloud import query_tree
from ..neighborhood import NeighborhoodPair

_MATCH_DISTANCE_M = 0.15
_OBJECT_SAMPLE_COUNT, _CONTEXT_SAMPLE_COUNT = 300, 800
_PATCH_POINT_COUNT = 16  # a median over this many points rejects color bleeding at edges
_MIN_RECOLORED_FRACTION = 0.15  # a sign's plate may be repainted without its post
_CAST_WEIGHTS = (1, 1, 0.6, 1)  # the object shares only part of its context's brightness change
# Tuned on simulated streets. Without intensity, only brightness can reveal gray paint.
_METRIC = ColorMetric(0.22, red_weight=0.66, brightness_weight=0.13, sunlight_yellowness=0.34)
_METRIC_WITHOUT_INTENSITY = replace(_METRIC, brightness_weight=0.45)


def score_color_change(
    neighborhoods: NeighborhoodPair, indices: tuple[np.ndarray, np.ndarray]
) -> float:
    """Return the color change score; above 1 is a change, and 0 means no comparable color.

    Args:
        neighborhoods: Both dates' points.
        indices: The object's indices in each.
    """
    sparse, dense = sorted((0, 1), key=lambda epoch: len(indices[epoch]))
    source, target = neighborhoods[sparse], neighborhoods[dense]
    if source.rgb is None or target.rgb is None:
        return 0.0
    # Files store the points that no camera saw as black.
    source_has_color, target_has_color = source.rgb.any(axis=1), target.rgb.any(axis=1)

    def match_points(queries: np.ndarray, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the matched source indices (M,) and their two nearest target indices (M, 2)."""
        queries = queries[source_has_color[queries]]
        candidates = candidates[target_has_color[candidates]]
        if len(candidates) < 2:
            return queries[:0], np.zeros((0, 2), int)
        tree = KDTree(target.points[candidates])
        distance_m, nearest = query_tree(tree, source.points[queries], 2)
        is_matched = distance_m[:, 0] < _MATCH_DISTANCE_M
        return queries[is_matched], candidates[nearest[is_matched]]

    samples = subsample_rows(indices[sparse], _OBJECT_SAMPLE_COUNT)
    samples, matches = match_points(samples, indices[dense])
    if len(samples) < 4:
        return 0.0
    use_intensity = all(n.intensity is not None and np.ptp(n.intensity) for n in neighborhoods)
    source_features = compute_color_features(
        source.rgb, source.intensity if use_intensity else None
    )
    target_features = compute_color_features(
        target.rgb, target.intensity if use_intensity else None
    )
    differences = source_features[samples, None] - target_features[matches]

    context = subsample_rows(np.arange(len(source.points)), _CONTEXT_SAMPLE_COUNT)
    context = np.setdiff1d(context, indices[sparse])
    context, context_matches = match_points(context, np.arange(len(target.points)))
    if len(context) > 10:
        cast = np.median(source_features[context] - target_features[context_matches[:, 0]], axis=0)
        differences -= cast * _CAST_WEIGHTS

    metric = _METRIC if use_intensity else _METRIC_WITHOUT_INTENSITY
    distances, points = (
        compute_color_distance(differences, metric).min(axis=1),
        source.points[samples],
    )
    patches = query_tree(KDTree(points), points, min(_PATCH_POINT_COUNT, len(points)))[1]
    return float(np.quantile(np.median(distances[patches], axis=1), 1 - _MIN_RECOLORED_FRACTION))
