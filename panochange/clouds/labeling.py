"""A change score and a change label for every point."""

from dataclasses import dataclass

import numpy as np
from pykdtree.kdtree import KDTree

from ..labels import POINT_LABEL_NAMES, PointLabel
from .color import score_color_change
from .methods import PointMethod
from .residuals import PreparedScan, UnmatchedPoints
from .voxel_cloud import query_tree


@dataclass(frozen=True, eq=False)
class PointLabels:
    """The result for each point of one cloud.

    Attributes:
        score: (N,) float32; above the threshold where changed, and 0 where not compared.
        label: (N,) uint8 `PointLabel` values.
    """

    score: np.ndarray
    label: np.ndarray

    @property
    def changed(self) -> np.ndarray:
        """(N,) mask of the added, removed and recolored points."""
        return (self.label != PointLabel.UNCHANGED) & (self.label != PointLabel.NOT_COMPARED)

    @property
    def counts(self) -> dict[str, int]:
        """The number of points with each label, by label name."""
        counts = np.bincount(self.label, minlength=len(PointLabel))
        return dict(zip(POINT_LABEL_NAMES, counts.tolist(), strict=True))


def label_points(
    source: PreparedScan,
    target: PreparedScan,
    method: PointMethod,
    threshold_m: float,
    unmatched_label: PointLabel,
) -> PointLabels:
    """Label every point of `source.cloud` by comparison with `target`.

    Args:
        source: The scan to label.
        target: The scan of the other date.
        method: The visibility test.
        threshold_m: The smallest distance that counts as a change.
        unmatched_label: The label of a visible point that `target` lacks: REMOVED or ADDED.
    """
    unmatched, voxels = UnmatchedPoints(source, target, threshold_m), source.voxel_cloud
    labels = np.full(len(voxels), PointLabel.UNCHANGED, np.uint8)
    scores = np.minimum(unmatched.score, np.float32(threshold_m * 0.999))
    is_distant = unmatched.distance_m > 3 * max(threshold_m, target.voxel_cloud.spacing_m)
    labels[is_distant] = PointLabel.NOT_COMPARED

    color_scores = score_color_change(unmatched)
    recolored = np.flatnonzero(color_scores > 1)
    labels[recolored] = PointLabel.RECOLORED
    scores[recolored] = threshold_m * color_scores[recolored]

    if len(unmatched.indices):
        is_visible = method(target, unmatched.samples, threshold_m, unmatched.average_over_clusters)
        labels[unmatched.indices] = np.where(
            is_visible[unmatched.sample_indices], unmatched_label, PointLabel.NOT_COMPARED
        )
        scores[unmatched.indices] = unmatched.score[unmatched.indices]
    if len(recolored) and (labels == unmatched_label).any():
        # The base of an added object matches the earlier ground in position, but not in color.
        tree = KDTree(voxels.points[labels == unmatched_label])
        distance_m = query_tree(tree, voxels.points[recolored], 1, 2 * threshold_m)[0]
        labels[recolored[np.isfinite(distance_m)]] = unmatched_label
    scores[labels == PointLabel.NOT_COMPARED] = 0
    return PointLabels(scores.take(voxels.voxel_indices), labels.take(voxels.voxel_indices))
