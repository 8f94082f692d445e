"""Changed points grouped into objects: clustering, filtering, and merging of fragments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from ..labels import TRANSIENT_CLASSES, PointLabel, RegionKind
from .cloud import CoordinateFrame
from .labeling import PointLabels
from .residuals import PreparedScan
from .voxel_cloud import VoxelCloud, split_by_label

_ORIGIN = np.zeros(3)
_POINT_SPACING_M = 0.1  # of a change's stored points; also the unit of the point counts below
_LINK_DISTANCE_M = 0.45  # points this close horizontally are one cluster
_LINK_SCALE = np.array([1, 1, 0.5], np.float32)  # scan lines leave larger gaps vertically
_LINK_SPACING_FACTOR = 2.5  # in sparse scans, the link distance in point spacings
_PURITY_NEIGHBOR_COUNT = 24
_MAX_BASE_GAP_M = 0.35  # an object that ends this close to the ground stands on it
_HALF_CONFIDENCE_POINT_COUNT = 25
# Clusters are one object if this fraction of either's footprint is near the other's.
_MIN_FOOTPRINT_OVERLAP, _FOOTPRINT_DISTANCE_M, _MAX_VERTICAL_GAP_M = 0.5, 0.3, 1.5
_DUPLICATE_VOXEL_SIZE_M = 0.25  # smaller than the link distance, so distinct objects share none


@dataclass(frozen=True)
class ClusterFilter:
    """Which clusters are reported. The values were tuned on PandaSet's even and odd sweeps.

    Two passes sample occlusion boundaries differently, which leaves single scan lines on facades
    and crowns. These do not reach the ground, are thin, and are surrounded by unchanged points.

    Attributes:
        min_point_count: For any cluster.
        max_standing_gap_m: A cluster whose lowest point is at most this high is standing,
        min_standing_height_m: if it also has this height. The other limits do not apply to it,
        max_compact_width_m: if it is at most this wide, or has `distant_score_m`. A wide cluster
            with low scores is a thin layer on a surface that both scans have.
        min_suspended_point_count: For a cluster above `max_standing_gap_m` that is flatter than
            `min_elevated_width_m`, as a scan line is.
        min_elevated_point_count: For any other cluster.
        min_elevated_width_m: Its second dimension, or half the height of a vertical line.
        min_purity: The changed fraction of its points' neighbors.
        min_distant_purity: The same, if its median score is at least `distant_score_m`.
        distant_score_m: See `min_distant_purity`.
        sufficient_point_count: A cluster this large needs no purity.
    """

    min_point_count: int = 16
    max_standing_gap_m: float = 0.8
    min_standing_height_m: float = 0.25
    max_compact_width_m: float = 0.8
    min_suspended_point_count: int = 60
    min_elevated_point_count: int = 20
    min_elevated_width_m: float = 0.35
    min_purity: float = 0.85
    min_distant_purity: float = 0.6
    distant_score_m: float = 0.25
    sufficient_point_count: int = 200


_FILTER = ClusterFilter()


@dataclass(frozen=True, eq=False)
class ScanChange:
    """One changed object. Coordinates are float64 meters in the earlier cloud's frame.

    Attributes:
        kind: `added`, `removed` or `changed`.
        xyz0: (N0, 3) changed points of the earlier date, about 10 cm apart; possibly none.
        xyz1: (N1, 3) changed points of the later date.
        base_z: The z of the ground if the object stands on it, or else of its lowest point.
        class_before: The semantic class of `xyz0`, or None if it is empty.
        class_after: The semantic class of `xyz1`.
        confidence: From 0.5 to 1. It ranks changes, and is not calibrated.
    """

    kind: RegionKind
    xyz0: np.ndarray
    xyz1: np.ndarray
    base_z: float
    class_before: str | None
    class_after: str | None
    confidence: float

    @cached_property
    def xyz(self) -> np.ndarray:
        """The points of both dates."""
        return np.concatenate([self.xyz0, self.xyz1])

    @property
    def position(self) -> np.ndarray:
        """(3,) center of the footprint's bounding rectangle, at `base_z`."""
        return np.r_[self.xyz[0, :2] + self._rectangle[0], self.base_z]

    @property
    def width_m(self) -> float:
        """The longer side of the footprint's bounding rectangle."""
        return float(max(self._rectangle[1]))

    @property
    def height_m(self) -> float:
        """The distance from `base_z` to the highest point."""
        return float(self.xyz[:, 2].max() - self.base_z)

    @property
    def is_transient(self) -> bool:
        """Whether it is a vehicle or a person at every date that has points."""
        return {self.class_before, self.class_after} <= {None, *TRANSIENT_CLASSES}

    @cached_property
    def _rectangle(self) -> cv2.typing.RotatedRect:
        return cv2.minAreaRect((self.xyz - self.xyz[0])[:, :2].astype(np.float32))


def serialize_scan_change(change: ScanChange, frame: CoordinateFrame) -> dict[str, Any]:
    """Return the JSON values of a change, with x, y and z in the file coordinates of `frame`."""
    x, y, z = frame.to_file(change.position).round(3).tolist()
    return {
        "kind": str(change.kind),
        "class_before": change.class_before,
        "class_after": change.class_after,
        "transient": change.is_transient,
        "x": x,
        "y": y,
        "z": z,
        "width_m": round(change.width_m, 2),
        "height_m": round(change.height_m, 2),
        "confidence": round(change.confidence, 3),
    }


def find_clusters(scan: PreparedScan, labels: PointLabels, threshold_m: float) -> list[np.ndarray]:
    """Return the connected groups of changed voxels with one label, as indices into the voxels.

    Args:
        scan: One date.
        labels: The labels of `scan.cloud`.
        threshold_m: The comparison's threshold; smaller gaps never separate clusters.
    """
    voxels, clusters = scan.voxel_cloud, []
    voxel_labels = labels.label[voxels.source_indices]
    link_distance_m = max(
        _LINK_DISTANCE_M, _LINK_SPACING_FACTOR * voxels.spacing_m, 1.5 * threshold_m
    )
    for label in (PointLabel.ADDED, PointLabel.REMOVED, PointLabel.RECOLORED):
        if len(indices := np.flatnonzero(voxel_labels == label)):
            nodes = VoxelCloud(voxels.points[indices] * _LINK_SCALE, _ORIGIN, link_distance_m / 3)
            edges = KDTree(nodes.points).query_pairs(link_distance_m, output_type="ndarray")
            components = _label_connected(edges.T, len(nodes))[nodes.voxel_indices]
            clusters += [indices[members] for members in split_by_label(components)]
    return clusters


def build_changes(
    scans: Sequence[PreparedScan],
    labels: Sequence[PointLabels],
    clusters: Sequence[Sequence[np.ndarray]],
    classes: Sequence[Sequence[str]],
) -> list[ScanChange]:
    """Merge the clusters of both dates into objects, and drop those that `ClusterFilter` rejects.

    Args:
        scans: Both dates.
        labels: The point labels of each date.
        clusters: The `find_clusters` result of each date.
        classes: The semantic class of each cluster of each date.

    Returns:
        The changes, in the order of `sort_changes`.
    """
    described = [
        _describe_cluster(scans[epoch], labels[epoch], epoch, cluster, class_name)
        for epoch in (0, 1)
        for cluster, class_name in zip(clusters[epoch], classes[epoch], strict=True)
    ]
    fragments = [fragment for fragment, _ in described]
    return sort_changes(
        [
            _merge_fragments([fragments[index] for index in group])
            for group in _group_by_footprint(fragments)
            if any(described[index][1] for index in group)
        ]
    )


def merge_duplicates(changes: Sequence[ScanChange]) -> list[tuple[ScanChange, list[int]]]:
    """Merge the changes that share points, as those of overlapping tiles do.

    Returns:
        Each merged change, with the indices of its parts in `changes`, largest part first.
    """
    if not changes:
        return []
    edges = [np.zeros((2, 0), np.intp)]
    for point_sets in ([c.xyz0 for c in changes], [c.xyz1 for c in changes]):
        if len(xyz := np.concatenate(point_sets)):
            group_ids = np.repeat(np.arange(len(changes)), [len(points) for points in point_sets])
            voxels = VoxelCloud(xyz, xyz[0], _DUPLICATE_VOXEL_SIZE_M)
            edges.append(
                np.array([group_ids, group_ids[voxels.source_indices][voxels.voxel_indices]])
            )
    groups = (
        sorted(group.tolist(), key=lambda index: -len(changes[index].xyz))
        for group in split_by_label(_label_connected(np.hstack(edges), len(changes)))
    )
    return [(_merge_fragments([changes[index] for index in group]), group) for group in groups]


def sort_changes(changes: Sequence[ScanChange]) -> list[ScanChange]:
    """Return the lasting changes before the transient ones, each by descending point count."""
    return sorted(changes, key=lambda change: (change.is_transient, -len(change.xyz)))


def _describe_cluster(
    scan: PreparedScan, labels: PointLabels, epoch: int, cluster: np.ndarray, class_name: str
) -> tuple[ScanChange, bool]:
    """Return a cluster as a change, and whether it passes `ClusterFilter`."""
    voxels = scan.voxel_cloud
    label = labels.label[voxels.source_indices[cluster[0]]]
    points = VoxelCloud(voxels.points[cluster], _ORIGIN, _POINT_SPACING_M).points
    neighbors = voxels.find_nearest(points[:: 1 + len(points) // 200], _PURITY_NEIGHBOR_COUNT)[1]
    purity = float(np.mean(labels.label[voxels.source_indices[neighbors]] == label))
    lowest = points[points[:, 2].argmin()]
    gap_m = max(0.0, float(scan.ground.compute_height_above(lowest[None])[0]))
    xyz, no_points = points + voxels.origin, np.empty((0, 3))
    support = len(points) / (len(points) + _HALF_CONFIDENCE_POINT_COUNT)
    change = ScanChange(
        kind=RegionKind.CHANGED
        if label == PointLabel.RECOLORED
        else (RegionKind.REMOVED, RegionKind.ADDED)[epoch],
        xyz0=no_points if epoch else xyz,
        xyz1=xyz if epoch else no_points,
        base_z=float(xyz[:, 2].min() - gap_m * (gap_m < _MAX_BASE_GAP_M)),
        class_before=None if epoch else class_name,
        class_after=class_name if epoch else None,
        confidence=0.5 + 0.5 * purity * support,
    )
    score_m = float(np.median(labels.score[voxels.source_indices[cluster]]))
    return change, _is_significant(points, gap_m, purity, score_m)


def _is_significant(points: np.ndarray, ground_gap_m: float, purity: float, score_m: float) -> bool:
    if len(points) < _FILTER.min_point_count:
        return False
    height_m, is_distant = np.ptp(points[:, 2]), score_m >= _FILTER.distant_score_m
    if ground_gap_m <= _FILTER.max_standing_gap_m:
        width_m = max(cv2.minAreaRect(np.ascontiguousarray(points[:, :2]))[1])
        is_compact = width_m <= _FILTER.max_compact_width_m
        if height_m >= _FILTER.min_standing_height_m and (is_distant or is_compact):
            return True
    elif (
        height_m < _FILTER.min_elevated_width_m and len(points) < _FILTER.min_suspended_point_count
    ):
        return False
    # A uniform distribution of length L has the variance L**2 / 12.
    second_dimension_m = np.sqrt(12 * max(0, np.linalg.eigvalsh(np.cov(points.T))[1]))
    min_purity = _FILTER.min_distant_purity if is_distant else _FILTER.min_purity
    return bool(
        max(second_dimension_m, height_m / 2) >= _FILTER.min_elevated_width_m
        and len(points) >= _FILTER.min_elevated_point_count
        and (purity >= min_purity or len(points) >= _FILTER.sufficient_point_count)
    )


def _group_by_footprint(fragments: Sequence[ScanChange]) -> list[np.ndarray]:
    """Return the index groups of fragments that overlap in plan view and agree in transience."""
    if not fragments:
        return []
    origin = fragments[0].xyz[0] * (1, 1, 0)
    footprints = [
        VoxelCloud(fragment.xyz * (1, 1, 0), origin, _FOOTPRINT_DISTANCE_M / 2).points
        for fragment in fragments
    ]
    sizes = np.array([len(footprint) for footprint in footprints])
    group_ids = np.repeat(np.arange(len(fragments)), sizes)
    tree = KDTree(np.concatenate(footprints))
    near = tree.query_pairs(_FOOTPRINT_DISTANCE_M, output_type="ndarray")
    near = near[group_ids[near[:, 0]] != group_ids[near[:, 1]]]
    near = np.vstack([near, near[:, ::-1]])
    # Count each point once for each other fragment that is near it.
    points, others = np.divmod(
        np.unique(near[:, 0] * len(sizes) + group_ids[near[:, 1]]), len(sizes)
    )
    keys, counts = np.unique(group_ids[points] * len(sizes) + others, return_counts=True)
    first, second = np.divmod(keys, len(sizes))
    bottoms, tops, is_transient = np.array(
        [(f.base_z, f.base_z + f.height_m, f.is_transient) for f in fragments]
    ).T
    vertical_gap_m = np.maximum(bottoms[first] - tops[second], bottoms[second] - tops[first])
    is_linked = counts >= _MIN_FOOTPRINT_OVERLAP * sizes[first]
    is_linked &= (vertical_gap_m < _MAX_VERTICAL_GAP_M) & (
        is_transient[first] == is_transient[second]
    )
    return split_by_label(_label_connected(np.array([first, second])[:, is_linked], len(sizes)))


def _merge_fragments(fragments: Sequence[ScanChange]) -> ScanChange:
    """Return the union of fragments. Each date has the class of its largest fragment."""
    if len(fragments) == 1:
        return fragments[0]
    largest = max(fragments, key=lambda fragment: len(fragment.xyz))
    # Leave out a few points of another kind, such as the ground that a new object occludes.
    fragments = [
        f for f in fragments if f.kind == largest.kind or len(f.xyz) > len(largest.xyz) / 8
    ]
    xyz0, xyz1 = (
        xyz[VoxelCloud(xyz, xyz[0], _POINT_SPACING_M).source_indices] if len(xyz) else xyz
        for xyz in map(np.concatenate, zip(*((f.xyz0, f.xyz1) for f in fragments), strict=True))
    )
    return replace(
        largest,
        kind=largest.kind if len({f.kind for f in fragments}) == 1 else RegionKind.CHANGED,
        xyz0=xyz0,
        xyz1=xyz1,
        base_z=min(fragment.base_z for fragment in fragments),
        class_before=max(fragments, key=lambda fragment: len(fragment.xyz0)).class_before,
        class_after=max(fragments, key=lambda fragment: len(fragment.xyz1)).class_after,
    )


def _label_connected(edges: np.ndarray, node_count: int) -> np.ndarray:
    """Return the connected component of each node, given (2, E) undirected edges."""
    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), (node_count, node_count))
    return connected_components(graph, directed=False)[1]
