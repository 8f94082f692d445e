"""From labeled points to changed objects with a semantic class."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ..clouds.changes import ScanChange, build_changes, find_clusters
from ..clouds.comparison import CloudPair
from ..clouds.labeling import PointLabels
from ..clouds.viewpoints import find_free_viewpoints, find_sensor_positions
from ..labels import CLASSES, PointLabel
from ..objects.semantics import classify_clusters

NO_CLASS = len(CLASSES)
_MIN_VIEWING_DISTANCE_M = 6.0
_VIEWPOINT_SEARCH_RADIUS_M = 20.0


@dataclass(frozen=True, eq=False)
class ChangeAnalysis:
    """The changed objects of a pair, and the per-point results that agree with them.

    Attributes:
        changes: The objects, lasting ones first.
        labels: The point labels of each date; points of ignored classes are NOT_COMPARED.
        classes: For each date, the (N,) uint8 index into CLASSES of each changed point, and
            NO_CLASS for the others.
    """

    changes: list[ScanChange]
    labels: tuple[PointLabels, PointLabels]
    classes: tuple[np.ndarray, np.ndarray]


def analyze_changes(
    pair: CloudPair, labels: Sequence[PointLabels], ignore: Collection[str] = ()
) -> ChangeAnalysis:
    """Cluster and classify the changed points, and merge them into objects.

    Args:
        pair: The registered clouds.
        labels: The point labels of each date.
        ignore: The semantic classes whose changes are discarded.
    """
    kept_clusters, kept_names, kept_labels, point_classes = [], [], [], []
    for scan, point_labels in zip(pair.scans, labels, strict=True):
        clusters = find_clusters(scan, point_labels, pair.threshold_m)
        names = classify_clusters(scan, clusters) if clusters else []
        voxel_classes = np.full(len(scan.voxel_cloud), NO_CLASS, np.uint8)
        for cluster, name in zip(clusters, names, strict=True):
            voxel_classes[cluster] = CLASSES.index(name)
        classes = voxel_classes.take(scan.voxel_cloud.voxel_indices)
        if ignore:
            is_ignored = np.isin(classes, [CLASSES.index(name) for name in ignore])
            point_labels = PointLabels(
                np.where(is_ignored, np.float32(0), point_labels.score),
                np.where(is_ignored, np.uint8(PointLabel.NOT_COMPARED), point_labels.label),
            )
        kept = [index for index, name in enumerate(names) if name not in ignore]
        kept_clusters.append([clusters[index] for index in kept])
        kept_names.append([names[index] for index in kept])
        kept_labels.append(point_labels)
        point_classes.append(classes)
    return ChangeAnalysis(
        build_changes(pair.scans, labels, kept_clusters, kept_names),
        (kept_labels[0], kept_labels[1]),
        (point_classes[0], point_classes[1]),
    )


def select_viewpoint_near(pair: CloudPair, position: np.ndarray, size_m: float = 0) -> np.ndarray:
    """Return a (3,) sensor position or free viewpoint from which to show an object.

    Args:
        pair: The registered clouds.
        position: The object's (3,) position. The earlier cloud must have points.
        size_m: The object's size; a large one is viewed from farther away.
    """
    offset = (position - pair.origin).astype(np.float32)
    if find_sensor_positions(pair.clouds[0]) is not None:
        candidates = pair.scans[0].sensor_positions
    else:
        point_sets = [scan.voxel_cloud.points for scan in pair.scans]
        near_sets = [
            points[(abs(points[:, :2] - offset[:2]) < _VIEWPOINT_SEARCH_RADIUS_M).all(axis=1)]
            for points in point_sets
        ]
        candidates = find_free_viewpoints([p for p in near_sets if len(p)] or point_sets)
    distance_m = np.linalg.norm(candidates[:, :2] - offset[:2], axis=1)
    best = np.abs(distance_m - max(_MIN_VIEWING_DISTANCE_M, size_m / 2)).argmin()
    return candidates[best] + pair.origin
