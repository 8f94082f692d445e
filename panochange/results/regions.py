"""Changed regions: their outlines, angular extents and classes."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from ..geometry.camera import Camera, Shape, wrap_angle_deg
from ..geometry.raster import count_pixel_repeats, label_components
from ..labels import FOREGROUND_ORDER, RegionKind

type Ring = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Region:
    """One changed object, or one connected change. A region across the seam is one region.

    Attributes:
        outline: Closed rings of (x, y) pixels in t0's frame. Holes and the seam add rings.
        area_px: The number of its pixels in the mask.
        bearing_deg: The bearing of its bounding box's center, to the right of t0's forward axis.
        elevation_deg: The elevation of that center.
        width_deg: The width of the bounding box.
        height_deg: Its height.
        confidence: From 0.5 at the threshold to 1. It ranks regions, and is not calibrated.
        kind: A value of `RegionKind`.
        before: The class at t0, one of `ALL_CLASSES`, or None if the method has no classifier.
        after: The same at t1.
        outline_t1: Its rings in t1's own, unaligned image, whose geometry is in
            `ChangeMap.t1_camera` and `ChangeMap.t1_shape`. Empty for a removed object.
        bearing_t1_deg: The bearing of the center of `outline_t1`, in t1's camera axes, or None.
        elevation_t1_deg: The elevation of that center, or None.
    """

    outline: tuple[Ring, ...]
    area_px: int
    bearing_deg: float
    elevation_deg: float
    width_deg: float
    height_deg: float
    confidence: float
    kind: str = RegionKind.CHANGED.value
    before: str | None = None
    after: str | None = None
    outline_t1: tuple[Ring, ...] = ()
    bearing_t1_deg: float | None = None
    elevation_t1_deg: float | None = None

    @property
    def class_name(self) -> str | None:
        """The class of the object that changed, as opposed to the background that it occludes."""
        if self.before is None or self.kind == RegionKind.ADDED:
            return self.after
        if self.after is None or self.kind == RegionKind.REMOVED:
            return self.before
        return max(self.before, self.after, key=FOREGROUND_ORDER.index)


def find_regions(
    mask: np.ndarray, score: np.ndarray, threshold: float, camera: Camera
) -> tuple[Region, ...]:
    """Return the connected components of a mask as regions, largest first.

    Args:
        mask: (H, W) bool.
        score: (H, W) change scores, which determine the confidence.
        threshold: The score threshold of `mask`.
        camera: The camera of `mask`.
    """
    labels = label_components(mask, camera.wraps)
    return sort_regions(measure_regions(labels, score, threshold, camera, mask.shape).values())


def sort_regions(regions: Iterable[Region]) -> tuple[Region, ...]:
    """Return the regions in descending order of area."""
    return tuple(sorted(regions, key=lambda region: -region.area_px))


def measure_regions(
    labels: np.ndarray, score: np.ndarray, threshold: float, camera: Camera, shape: Shape
) -> dict[int, Region]:
    """Return the geometry and the confidence of each label's region.

    Args:
        labels: (h, w) integer labels; 0 is the background.
        score: (h, w) change scores.
        threshold: The score at which the confidence is 0.5.
        camera: The camera of `labels`.
        shape: The (H, W) in whose pixels outlines and areas are given, as if `labels` had been
            enlarged with `resize_nearest`.
    """
    from scipy import ndimage  # slow to import, and not needed to load a result

    row_repeats, column_repeats = map(count_pixel_repeats, labels.shape, shape[:2], strict=True)
    scale = np.divide(shape[1::-1], labels.shape[::-1])
    regions = {}
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        if box is None:
            continue
        (rows, columns), inside = box, labels[box] == label
        rings = trace_rings(inside, (columns.start, rows.start))
        area_px = row_repeats[rows] @ np.einsum("ij,j->i", inside, column_repeats[columns])
        margin = max(0.0, float(score[box][inside].mean()) - threshold) / max(threshold, 1e-6)
        occupied_columns = columns.start + np.flatnonzero(inside.any(0))
        regions[label] = Region(
            tuple(convert_to_ring((ring + 0.5) * scale) for ring in rings),
            int(area_px),
            *_compute_angular_extent(occupied_columns, rows, camera, labels.shape),
            confidence=round(min(1.0, 0.5 + margin / 2), 3),
        )
    return regions


def trace_rings(mask: np.ndarray, offset: tuple[int, int] = (0, 0)) -> list[np.ndarray]:
    """Return the simplified contours of an (H, W) bool mask as (N, 2) pixels, plus `offset`."""
    contours, _ = cv2.findContours(
        mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=offset
    )
    return [cv2.approxPolyDP(contour, 1.0, True)[:, 0] for contour in contours]


def convert_to_ring(points: np.ndarray) -> Ring:
    """Return the pixels that contain (N, 2) continuous coordinates."""
    return tuple(map(tuple, points.astype(int).tolist()))


def _compute_angular_extent(
    columns: np.ndarray, rows: slice, camera: Camera, shape: Shape
) -> tuple[float, float, float, float]:
    """Return the bearing, elevation, width and height of the box around the sorted `columns`."""
    x0, x1, y0, y1 = columns[0], columns[-1] + 1, rows.start, rows.stop
    if (camera.wraps or camera.span_deg > 360) and len(gaps := np.diff(columns)):
        # On the circle, the box is the complement of the widest gap.
        period, index = shape[1] * 360 / camera.span_deg, gaps.argmax()
        if gaps[index] - 1 > period - (x1 - x0):
            x0, x1 = columns[index + 1], columns[index] + 1 + period
    x, y = (x0 + x1) / 2, (y0 + y1) / 2
    (left, bearing, right), _ = camera.compute_angles([x0, x, x1], y, shape)
    _, (top, elevation, bottom) = camera.compute_angles(x, [y0, y, y1], shape)
    bearing, elevation, width, height = (
        round(float(angle), 2)
        for angle in (wrap_angle_deg(bearing), elevation, right - left, top - bottom)
    )
    return bearing, elevation, width, height
