"""What each frame of a pair shows: its changed regions, and what occludes its view."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from ...geometry.camera import Camera
from ...images.alignment.warping import transform_points
from ...labels import ALL_CLASSES, TRANSIENT_CLASSES, RegionKind
from ...results.change_map import ChangeMap
from ...results.located_changes import Box
from ...results.regions import Region
from .pose_graph import PoseEstimate

CLASS_MAP_NAMES = ("classes-t0.png", "classes-t1.png")
NOT_COMPARED = 255  # in a class map
_MAX_REGION_COUNT = 100  # per pair, largest first
_TRANSIENT_CLASS_INDICES = [ALL_CLASSES.index(name) for name in TRANSIENT_CLASSES]


@dataclass(frozen=True, eq=False)
class Detection:
    """A changed region, in the frame of a date at which its object exists.

    Attributes:
        region_index: Its index among the pair's regions.
        region: The region.
        class_name: The object's class at this date, or None if the method has no classifier.
        rays: (N, 3) unit vectors through its outline, in the frame's camera axes.
        preview_box: Its bounding box in the pair's previews.
    """

    region_index: int
    region: Region
    class_name: str | None
    rays: np.ndarray
    preview_box: Box


@dataclass(frozen=True, eq=False)
class View:
    """One date of one pair.

    Attributes:
        pair_index: The pair's index in its segment.
        frame_index: The frame's index in its segment. Several pairs can share a frame.
        date: 0 for the earlier frame, 1 for the later.
        camera: The frame's camera.
        estimate: The frame's pose.
        classes: (h, w) indices into `ALL_CLASSES` or `NOT_COMPARED`; None without a classifier.
        detections: The changed regions whose objects exist at this date.
        rgb: The frame at a reduced size, or None if its file is unreadable.
    """

    pair_index: int
    frame_index: int
    date: int
    camera: Camera
    estimate: PoseEstimate
    classes: np.ndarray | None
    detections: list[Detection]
    rgb: np.ndarray | None = None

    def compute_visible_shares(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return which shares of (..., K, 3) world points are in view, and also unoccluded.

        A vehicle or a person occludes a point if it stands nearer on the ground plane.
        """
        vectors = self.estimate.pose.transform_to_camera(points)
        x, y = self.camera.project(vectors, (1, 1))
        is_in_view = (x >= 0) & (x <= 1) & (y >= 0) & (y <= 1)
        is_clear = is_in_view
        if self.classes is not None:
            height, width = self.classes.shape
            rows = (y * height).clip(0, height - 1).astype(int)
            columns = (x * width).clip(0, width - 1).astype(int)
            is_in_view = is_in_view & (self.classes[rows, columns] != NOT_COMPARED)
            ranges_m = np.linalg.norm(vectors[..., :2], axis=-1)
            is_clear = is_in_view & (ranges_m < self._occluder_ranges_m[rows, columns])
        return is_in_view.mean(axis=-1), is_clear.mean(axis=-1)

    def list_classes(self, points: np.ndarray) -> list[str]:
        """Return the class at each of the (K, 3) world points that is in the compared band."""
        if self.classes is None:
            return []
        x, y = self.camera.project(
            self.estimate.pose.transform_to_camera(points), self.classes.shape
        )
        is_inside = (x >= 0) & (x < self.classes.shape[1]) & (y >= 0) & (y < len(self.classes))
        indices = self.classes[y[is_inside].astype(int), x[is_inside].astype(int)]
        return [ALL_CLASSES[index] for index in indices if index != NOT_COMPARED]

    @cached_property
    def _occluder_ranges_m(self) -> np.ndarray:
        """Per cell, the horizontal range of a vehicle or person in it, or infinity."""
        assert self.classes is not None
        shape = self.classes.shape
        is_occluder = np.isin(self.classes, _TRANSIENT_CLASS_INDICES)
        # The row below each vertical run of occluder cells is where it meets the ground.
        free_rows = np.where(is_occluder, shape[0], np.arange(shape[0])[:, None])
        contact_rows = np.minimum.accumulate(free_rows[::-1])[::-1]
        rays = self.camera.unproject(np.arange(shape[1]) + 0.5, contact_rows, shape)
        sines = np.clip(-self.estimate.pose.rotate_to_world(rays)[..., 2], 1e-3, 1)
        ranges_m = self.estimate.camera_height_m * np.sqrt(1 - sines**2) / sines
        return np.where(is_occluder, ranges_m, math.inf)


def read_class_map(result_directory: Path, date: int) -> np.ndarray | None:
    """Return a result's class map, or None for a method or a release that stores none."""
    if not (path := result_directory / CLASS_MAP_NAMES[date]).exists():
        return None
    return cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_GRAYSCALE)


def list_detections(change: ChangeMap, date: int) -> list[Detection]:
    """Return the regions of a result whose objects exist at `date`, in that date's frame."""
    absent_kind = (RegionKind.ADDED, RegionKind.REMOVED)[date]
    detections = []
    for index, region in enumerate(change.regions[:_MAX_REGION_COUNT]):
        if region.kind == absent_kind or not region.outline:
            continue
        points = (np.vstack(region.outline) + 0.5) / change.shape[::-1]
        box = compute_bounding_box(points, change.camera.wraps)
        camera = (change.t1_camera or change.camera) if date else change.camera
        if date and region.outline_t1 and change.t1_shape:
            points = (np.vstack(region.outline_t1) + 0.5) / change.t1_shape[::-1]
        elif date:
            points = transform_points(change.alignment, change.camera, points)
        rays = camera.unproject(points[:, 0], points[:, 1], (1, 1))
        detections.append(Detection(index, region, (region.before, region.after)[date], rays, box))
    return detections


def compute_bounding_box(points: np.ndarray, wraps: bool) -> Box:
    """Return the box around (N, 2) points in an image whose sides have length 1."""
    x, y = np.sort(points[:, 0]), points[:, 1]
    left, right = x[0], x[-1]
    if wraps and len(x) > 1 and (gaps := np.diff(x)).max() > 1 - (right - left):
        left, right = x[gaps.argmax() + 1], x[gaps.argmax()] + 1
    return float(left), float(y.min()), float(right), float(y.max())
