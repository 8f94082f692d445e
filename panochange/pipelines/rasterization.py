"""Conversion between point labels and change maps on rendered panoramas."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from ..clouds.labeling import PointLabels
from ..clouds.rendering.depth import compare_ranges, is_nearer
from ..clouds.rendering.panorama import CloudPanorama
from ..labels import CLASSES, POINT_LABEL_NAMES, DepthChange, PointLabel
from ..results.alignment import Alignment
from ..results.change_map import ChangeMap, create_preview
from ..results.regions import Region, find_regions

if TYPE_CHECKING:
    from ..images.detector import Detector

_SAME_SURFACE_TOLERANCE_M = 0.3
_MIN_REGION_AREA_PX = 13  # a smaller region stays in the mask, but is not listed
_VOTING_WINDOW_FRACTION = 1 / 128  # of the panorama's width
_CLASS_NAMES = (*CLASSES, None)


def rasterize_point_labels(
    labels: Sequence[PointLabels],
    views: Sequence[CloudPanorama],
    threshold: float,
    method: str,
    alignment: Alignment,
    details: dict[str, Any],
    classes: Sequence[np.ndarray] | None = None,
) -> ChangeMap:
    """Give each pixel the label of the nearest surface of either date.

    Args:
        labels: The point labels of each date.
        views: The panoramas of the labeled clouds, from one pose.
        threshold: The method's threshold in meters.
        method: The method's name.
        alignment: The registration to record.
        details: Further JSON values to record.
        classes: The `ChangeAnalysis.classes` of each date, to give the regions a class.
    """
    label0, label1 = _look_up([points.label for points in labels], views, PointLabel.NOT_COMPARED)
    range0_m, range1_m = (view.range_m for view in views)
    # A changed surface takes precedence over one of the other date that is about as near.
    use_later = is_nearer(
        range1_m, range0_m, _SAME_SURFACE_TOLERANCE_M * (label0 == PointLabel.REMOVED), 0
    )
    use_later = np.where(
        label1 == PointLabel.ADDED,
        is_nearer(range1_m, range0_m, -_SAME_SURFACE_TOLERANCE_M, 0),
        use_later,
    )
    use_later &= (label1 != PointLabel.UNCHANGED) | (label0 == PointLabel.NOT_COMPARED)
    label = np.where(use_later, label1, label0)
    score = np.where(use_later, *_look_up([points.score for points in labels], views, 0)[::-1])
    valid = label != PointLabel.NOT_COMPARED
    mask = valid & (label != PointLabel.UNCHANGED)
    class_map, share_by_class = None, {}
    if classes is not None:
        class_map = np.where(use_later, *_look_up(classes, views, len(CLASSES))[::-1])
        shares = np.bincount(class_map[mask], minlength=len(CLASSES)) / max(1, valid.sum())
        share_by_class = dict(zip(CLASSES, shares.tolist(), strict=False))
    return ChangeMap(
        score=score,
        mask=mask,
        valid=valid,
        threshold=threshold,
        camera=views[0].camera,
        alignment=alignment,
        regions=_find_labeled_regions(mask, label, score, threshold, views[0], class_map),
        method=method,
        t0=create_preview(views[0].rgb),
        t1=create_preview(views[1].rgb),
        share_by_class=share_by_class,
        details=details,
    )


def detect_on_panoramas(
    detector: Detector,
    views: Sequence[CloudPanorama],
    alignment: Alignment,
    details: dict[str, Any],
) -> ChangeMap:
    """Run an image method on two rendered panoramas; the ranges give each region its kind.

    `alignment` and `details` are recorded in the result.
    """
    from ..images.reading import Photo

    photo0, photo1 = (Photo(view.rgb, view.valid, view.camera) for view in views)
    change = detector(photo0, photo1)
    regions = _find_labeled_regions(
        change.mask, _label_depth_changes(views), change.score, change.threshold, views[0]
    )
    return replace(change, alignment=alignment, regions=regions, details=change.details | details)


def backproject_change_map(
    change: ChangeMap, views: Sequence[CloudPanorama], epoch: int, xyz: np.ndarray
) -> PointLabels:
    """Give each visible point of the (N, 3) cloud `xyz` of `epoch` the result of its pixel."""
    label = np.where(change.mask, _label_depth_changes(views), np.uint8(PointLabel.UNCHANGED))
    # A surface behind an object of the other date is occluded, not changed.
    is_occluded = label == (PointLabel.ADDED, PointLabel.REMOVED)[epoch]
    label[~change.valid | is_occluded] = PointLabel.NOT_COMPARED
    score = np.where(label == PointLabel.NOT_COMPARED, np.float32(0), change.score)
    pixels = views[epoch].find_visible_pixels(xyz)
    return PointLabels(
        np.append(score, np.float32(0))[pixels],
        np.append(label, np.uint8(PointLabel.NOT_COMPARED))[pixels],
    )


def _look_up(
    point_values: Sequence[np.ndarray], views: Sequence[CloudPanorama], empty_value: int
) -> list[np.ndarray]:
    """Return the (H, W) image of each date's (N,) per-point values."""
    return [
        np.append(values, values.dtype.type(empty_value)).take(view.index)
        for values, view in zip(point_values, views, strict=True)
    ]


def _find_labeled_regions(
    mask: np.ndarray,
    label: np.ndarray,
    score: np.ndarray,
    threshold: float,
    view: CloudPanorama,
    class_map: np.ndarray | None = None,
) -> tuple[Region, ...]:
    """Split the mask into regions by a local majority vote on the label and the class."""
    if not mask.any():
        return ()
    keys = label * np.uint8(len(_CLASS_NAMES)) + (len(CLASSES) if class_map is None else class_map)
    present_keys = np.unique(keys[mask])
    window = (int(mask.shape[1] * _VOTING_WINDOW_FRACTION) | 1,) * 2
    votes = [cv2.blur(np.float32(mask & (keys == key)), window)[mask] for key in present_keys]
    keys[mask] = present_keys[np.argmax(votes, axis=0)]
    regions = []
    for key in present_keys.tolist():
        kind, class_index = divmod(key, len(_CLASS_NAMES))
        before, after = (
            None if kind == absent_kind else _CLASS_NAMES[class_index]
            for absent_kind in (PointLabel.ADDED, PointLabel.REMOVED)
        )
        regions += [
            replace(region, kind=POINT_LABEL_NAMES[kind], before=before, after=after)
            for region in find_regions(mask & (keys == key), score, threshold, view.camera)
        ]
    regions.sort(key=lambda region: -region.area_px)
    return (*regions[:1], *(r for r in regions[1:] if r.area_px >= _MIN_REGION_AREA_PX))


def _label_depth_changes(views: Sequence[CloudPanorama]) -> np.ndarray:
    """Return the (H, W) `PointLabel` that a change in each pixel would have."""
    depth_change = compare_ranges(views[0].range_m, views[1].range_m)
    label = np.full(depth_change.shape, PointLabel.RECOLORED, np.uint8)
    label[depth_change == DepthChange.REMOVED] = PointLabel.REMOVED
    label[depth_change == DepthChange.ADDED] = PointLabel.ADDED
    return label
