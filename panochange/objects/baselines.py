"""The baseline object methods `plain` and `always-nochange`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pykdtree.kdtree import KDTree

from ..clouds.voxel_cloud import query_tree
from ..labels import ObjectLabel
from .methods import ObjectMethod, ObjectPrediction
from .scene import IndexedScene


class CylinderStatistics(NamedTuple):
    """What `plain` measures in the cylinder around one position."""

    removed_fraction: float  # of t0's points, those without a match in t1
    added_fraction: float  # of t1's points, those without a match in t0
    color_distance: float  # the mean RGB distance between matched points


@dataclass(frozen=True)
class DistanceBaseline:
    """Thresholds on cloud-to-cloud distance and color difference in a vertical cylinder.

    The defaults are the result of benchmarks/tune_plain.py.

    Attributes:
        radius_m: The cylinder's radius.
        min_height_m: Its bottom, relative to the listed position. Lower points are ground.
        max_height_m: Its top.
        match_distance_m: The maximum distance between matched points.
        presence_threshold: The unmatched fraction above which an object is added or removed.
        shape_threshold: The unmatched fraction above which its shape changed.
        color_threshold: The RGB distance above which its color changed.
    """

    radius_m: float = 0.35
    min_height_m: float = 0.3
    max_height_m: float = 3.0
    match_distance_m: float = 0.2
    presence_threshold: float = 0.7
    shape_threshold: float = 0.06
    color_threshold: float = 74.0

    def __call__(self, scene: IndexedScene, positions: np.ndarray, /) -> list[ObjectPrediction]:
        statistics = (self.measure_cylinder(scene, position) for position in positions)
        return [ObjectPrediction(self.assign_label(values), 1.0) for values in statistics]

    def measure_cylinder(self, scene: IndexedScene, position: np.ndarray) -> CylinderStatistics:
        """Compare the two clouds in the cylinder above `position` (3,), in meters."""
        crops, points = [], []
        for epoch, cloud in enumerate(scene.clouds):
            crop = scene.crop(epoch, position, self.radius_m)
            height_m = cloud.xyz[crop, 2] - position[2]
            crops.append(crop[(height_m > self.min_height_m) & (height_m < self.max_height_m)])
            points.append((cloud.xyz[crops[epoch]] - position).astype(np.float32))
        if not all(map(len, crops)):
            return CylinderStatistics(len(crops[0]) > 0, len(crops[1]) > 0, 0)
        (distance0_m, nearest), (distance1_m, _) = (
            query_tree(KDTree(points[1 - epoch]), points[epoch]) for epoch in (0, 1)
        )
        matched, color_distance = distance0_m <= self.match_distance_m, 0.0
        rgb0, rgb1 = (cloud.rgb for cloud in scene.clouds)
        if rgb0 is not None and rgb1 is not None and matched.any():
            differences = rgb0[crops[0][matched]].astype(float) - rgb1[crops[1][nearest[matched]]]
            color_distance = np.linalg.norm(differences, axis=1).mean()
        added_fraction = float(np.mean(distance1_m > self.match_distance_m))
        return CylinderStatistics(1 - matched.mean(), added_fraction, color_distance)

    def assign_label(self, statistics: CylinderStatistics) -> ObjectLabel:
        """Apply the thresholds to the result of `measure_cylinder`."""
        removed, added, color_distance = statistics
        if max(removed, added) > self.presence_threshold:
            return ObjectLabel.REMOVED if removed > added else ObjectLabel.ADDED
        if max(removed, added) > self.shape_threshold:
            return ObjectLabel.CHANGE
        is_recolored = color_distance > self.color_threshold
        return ObjectLabel.COLOR_CHANGE if is_recolored else ObjectLabel.NOCHANGE


def load_distance_baseline() -> ObjectMethod:
    """Return the method `plain`."""
    return DistanceBaseline()


def load_constant_baseline() -> ObjectMethod:
    """Return the method `always-nochange`."""
    return lambda _, positions: [ObjectPrediction(ObjectLabel.NOCHANGE, 1.0)] * len(positions)
