"""The object in each pixel of a panorama, for converting between change maps and object labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..clouds.rendering.depth import compare_ranges
from ..clouds.rendering.panorama import CloudPanorama
from ..labels import DepthChange, ObjectLabel, RegionKind
from .sample_results import REGION_KINDS, Prediction

_RELATIVE_RANGE_TOLERANCE = 0.01
# These three were tuned on the simulator's seed 1.
_MIN_CHANGED_SHARE = 0.1  # of an object's pixels, for any label but `nochange`
_MIN_SAME_DEPTH_SHARE = 0.9  # of its changed pixels, for `color_change`
_MIN_WHOLE_OBJECT_SHARE = 0.8  # of its pixels, for `removed` or `added`
_LABEL_BY_KIND = {
    RegionKind.CHANGED: ObjectLabel.CHANGE,
    RegionKind.ADDED: ObjectLabel.ADDED,
    RegionKind.REMOVED: ObjectLabel.REMOVED,
    RegionKind.RECOLORED: ObjectLabel.COLOR_CHANGE,
}


@dataclass(frozen=True, eq=False)
class ObjectMap:
    """Two arrays with the shape of the change maps that they convert.

    Attributes:
        object_index: int32 index of the object that is nearest at either date, or -1.
        depth_change: uint8 DepthChange of the nearest surface.
    """

    object_index: np.ndarray
    depth_change: np.ndarray

    @classmethod
    def from_panoramas(
        cls, panoramas: Sequence[CloudPanorama], point_objects: Sequence[np.ndarray]
    ) -> Self:
        """Build it from both dates' `panoramas` and each point's (N,) object index, or -1."""
        index0, index1 = (
            np.r_[objects, np.int32(-1)][panorama.index]
            for objects, panorama in zip(point_objects, panoramas, strict=True)
        )
        range0_m, range1_m = (panorama.range_m for panorama in panoramas)
        depth_change = compare_ranges(
            range0_m, range1_m, relative_tolerance=_RELATIVE_RANGE_TOLERANCE, mark_edges=True
        )
        is_same_surface = depth_change == DepthChange.UNCHANGED
        uses_t0 = np.where(is_same_surface, index0 >= 0, range0_m < range1_m)
        return cls(np.where(uses_t0, index0, index1), depth_change)

    def derive_labels(
        self, prediction: Prediction, object_count: int, use_depth: bool = False
    ) -> list[str]:
        """Return the label of each object. The mask decides whether it changed.

        Args:
            prediction: The change map, whose most frequent kind on an object decides how it
                changed. Without kinds, that is `change`.
            object_count: The number of objects.
            use_depth: Whether the depth changes decide how instead. This is valid only for a
                method whose input is those depths.
        """
        is_scored = (self.object_index >= 0) & (self.depth_change != DepthChange.DEPTH_EDGE)
        is_scored &= prediction.valid
        categories = self.depth_change if use_depth else prediction.kind_index
        counts = np.zeros((object_count, 2, len(REGION_KINDS)))
        category = 0 if categories is None else categories[is_scored]
        np.add.at(
            counts, (self.object_index[is_scored], 1 * prediction.mask[is_scored], category), 1
        )
        return [
            _derive_label(negative + positive, positive, use_depth) for negative, positive in counts
        ]

    def rasterize_labels(self, labels: Sequence[str]) -> Prediction:
        """Return the mask of the changed objects. Only objects with a known label are valid."""
        padded = np.array([*labels, ObjectLabel.UNKNOWN])
        is_known = padded != ObjectLabel.UNKNOWN
        is_changed = is_known & (padded != ObjectLabel.NOCHANGE)
        return Prediction.from_mask(is_changed[self.object_index], is_known[self.object_index])


def _derive_label(counts: np.ndarray, changed_counts: np.ndarray, use_depth: bool) -> ObjectLabel:
    """Label an object from its total and its changed pixel counts per depth change or kind."""
    if not counts.any():
        return ObjectLabel.UNKNOWN
    if changed_counts.sum() < _MIN_CHANGED_SHARE * counts.sum():
        return ObjectLabel.NOCHANGE
    if not use_depth:
        return _LABEL_BY_KIND[REGION_KINDS[changed_counts.argmax()]]
    if changed_counts[DepthChange.UNCHANGED] > _MIN_SAME_DEPTH_SHARE * changed_counts.sum():
        return ObjectLabel.COLOR_CHANGE
    is_dominant = counts > _MIN_WHOLE_OBJECT_SHARE * counts.sum()
    if is_dominant[DepthChange.REMOVED]:
        return ObjectLabel.REMOVED
    return ObjectLabel.ADDED if is_dominant[DepthChange.ADDED] else ObjectLabel.CHANGE
