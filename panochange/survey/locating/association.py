"""Associates the detections of one date across frames, and triangulates them.

Each object is modeled as an upright cylinder. Every two detections whose rays intersect, and
every detection with the ground plane, proposes one. A hypothesis gains from each frame that has
a matching detection, and loses from each frame that has a clear view of it and none. The best
hypotheses claim their detections in turn, so that each detection is explained once.
"""

import heapq
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...geometry.triangulation import compute_ray_depths, triangulate_rays
from ...labels import TRANSIENT_CLASSES
from .tracks import Cylinder, Track
from .views import Detection, View

MAX_RANGE_M = 25.0  # beyond it, a frame is no evidence
_MIN_RANGE_M = 2.0
_MAX_BASELINE_M = 20.0
_NEIGHBOR_DISTANCE_M = 12.0
_MIN_PARALLAX_DEG = 6.0
_DEFAULT_RANGE_M = 12.0  # of a single detection that does not touch the ground
_MIN_VISIBLE_SIZE_RAD = math.radians(2.5)  # the geometric mean of the width and the height
_MIN_SIMILARITY = 0.12
_MISS_COST = 0.35
_MIN_COVERED_SHARE = 0.5
_MIN_FRAGMENT_SHARE = 0.6
_FAR_MARGIN_RAD = math.radians(2)
_CLASS_MISMATCH_FACTOR = 0.6


class _Sigma:
    """How much the boxes of one object differ between frames; tuned on simulated drives."""

    CENTER_PER_WIDTH = 0.2
    EDGE_PER_HEIGHT = 0.2
    LOG_WIDTH = 0.5
    OUTLINE_RAD = math.radians(0.5)
    GROUND_M = 0.25
    GROUND_SLOPE = 0.025
    OCCLUSION_FACTOR = 2.5  # a bottom edge is often higher than the object's, and seldom lower


class _AngularBoxes(NamedTuple):
    """Boxes in world-aligned viewing directions, in radians."""

    azimuth: np.ndarray
    half_width: np.ndarray
    bottom: np.ndarray
    top: np.ndarray


class _Hypothesis(NamedTuple):
    cylinder: Cylinder
    matches: dict[int, float]  # detection index to its weighted similarity
    miss_count: float
    ground_likelihood: float


def associate_detections(views: Sequence[View]) -> list[Track]:
    """Return the objects that explain the detections of one date's views, best first."""
    if not any(view.detections for view in views):
        return []
    table = _DetectionTable(views)
    hypotheses = [h for index in range(len(views)) for h in table.build_hypotheses(index)]
    is_free = np.ones(len(table.detections), bool)

    def compute_cost(hypothesis: _Hypothesis) -> float:
        support = sum(value for index, value in hypothesis.matches.items() if is_free[index])
        return _MISS_COST * hypothesis.miss_count - support * hypothesis.ground_likelihood

    queue = [(compute_cost(hypothesis), index) for index, hypothesis in enumerate(hypotheses)]
    heapq.heapify(queue)
    tracks = []
    while queue:
        cost, index = heapq.heappop(queue)
        hypothesis = hypotheses[index]
        matches = {row: value for row, value in hypothesis.matches.items() if is_free[row]}
        if not matches or (len(matches) == 1 and len(hypothesis.matches) > 1):
            continue
        if (current_cost := compute_cost(hypothesis)) > cost + 1e-9:
            heapq.heappush(queue, (current_cost, index))
            continue
        tracks.append(table.build_track(hypothesis, matches))
        is_free[list(matches)] = False
        if len(matches) > 1:
            is_free[table.find_fragments(tracks[-1].cylinder, next(iter(matches)))] = False
    return tracks


def _wrap_angle(angle_rad: np.ndarray) -> np.ndarray:
    return (angle_rad + math.pi) % math.tau - math.pi


def _take[Arrays: (Cylinder, _AngularBoxes)](arrays: Arrays, index: Any) -> Arrays:
    """Index every field of a tuple of arrays."""
    return type(arrays)(*(np.asarray(field[index]) for field in arrays))


def _measure_box(view: View, detection: Detection) -> tuple[float, float, float, float]:
    x, y, z = view.estimate.pose.rotate_to_world(detection.rays).T
    reference = math.atan2(x.sum(), y.sum())
    offsets, elevations = _wrap_angle(np.arctan2(x, y) - reference), np.arcsin(z.clip(-1, 1))
    margin = _Sigma.OUTLINE_RAD / 3  # outlines run through the centers of the border pixels
    return (
        reference + (offsets.max() + offsets.min()) / 2,
        min(np.ptp(offsets) / 2 + margin, 1.5),
        max(elevations.min() - margin, -1.5),
        min(elevations.max() + margin, 1.5),
    )


def _project_cylinders(
    cylinders: Cylinder, origins: np.ndarray
) -> tuple[_AngularBoxes, np.ndarray]:
    """Return the boxes and the horizontal ranges of cylinders from (..., 3) camera positions."""
    east, north = cylinders.x - origins[..., 0], cylinders.y - origins[..., 1]
    ranges_m = np.maximum(np.hypot(east, north), 1e-3)
    boxes = _AngularBoxes(
        np.arctan2(east, north),
        np.arctan2(cylinders.radius_m, ranges_m),
        np.arctan2(cylinders.bottom_z - origins[..., 2], ranges_m),
        np.arctan2(cylinders.top_z - origins[..., 2], ranges_m),
    )
    return boxes, ranges_m


def _compute_covered_share(boxes: _AngularBoxes, covers: _AngularBoxes) -> np.ndarray:
    """Return the share of each box that lies within the corresponding cover."""
    offset = _wrap_angle(covers.azimuth - boxes.azimuth)
    width = np.minimum(boxes.half_width, offset + covers.half_width) - np.maximum(
        -boxes.half_width, offset - covers.half_width
    )
    height = np.minimum(boxes.top, covers.top) - np.maximum(boxes.bottom, covers.bottom)
    return width.clip(0) * height.clip(0) / (2 * boxes.half_width * (boxes.top - boxes.bottom))


class _DetectionTable:
    """The detections of one date, as arrays with one row per detection."""

    def __init__(self, views: Sequence[View]) -> None:
        self.views = views
        self.view_origins = np.array([view.estimate.pose.position for view in views])
        self.is_oriented = np.array(
            [view.estimate.is_oriented or view.estimate.is_refined for view in views]
        )
        self.view_indices = np.repeat(np.arange(len(views)), [len(v.detections) for v in views])
        self.detections = [detection for view in views for detection in view.detections]
        boxes = [_measure_box(view, detection) for view in views for detection in view.detections]
        self.boxes = _AngularBoxes(*np.transpose(boxes))
        self.rays = np.column_stack([np.sin(self.boxes.azimuth), np.cos(self.boxes.azimuth)])
        self.origins = self.view_origins[self.view_indices]
        self.frame_indices, self.position_sigmas_m, self.angle_sigmas, self.camera_heights_m = (
            np.array(values)[self.view_indices]
            for values in (
                [view.frame_index for view in views],
                [view.estimate.position_sigma_m for view in views],
                [view.estimate.angle_sigma_rad for view in views],
                [view.estimate.camera_height_m for view in views],
            )
        )
        self.confidences = np.array([d.region.confidence for d in self.detections])
        self.is_transient = np.array([d.class_name in TRANSIENT_CLASSES for d in self.detections])
        self.ground_ranges_m = self.camera_heights_m / np.tan(-self.boxes.bottom).clip(1e-3)

    def build_hypotheses(self, view_index: int) -> list[_Hypothesis]:
        """Return the scored cylinders that the detections of one view propose."""
        nearby_views = self._find_nearby_views(view_index)
        rows = np.flatnonzero(self.view_indices == view_index)
        if not len(rows):
            return []
        seed_rows, seed_ranges_m = self._intersect_rays(rows, nearby_views)
        ground_ranges_m = self.ground_ranges_m[rows]
        single_ranges_m = np.where(ground_ranges_m < MAX_RANGE_M, ground_ranges_m, _DEFAULT_RANGE_M)
        # Each detection proposes twice on its own; the second copy may match no other detection.
        seed_rows = np.concatenate([seed_rows, rows, rows])
        seed_ranges_m = np.concatenate([seed_ranges_m, single_ranges_m, single_ranges_m])
        is_single = np.arange(len(seed_rows)) >= len(seed_rows) - len(rows)
        cylinders = self._build_cylinders(seed_rows, seed_ranges_m)
        points = cylinders.sample_points()

        matches: list[dict[int, float]] = [
            {int(row): float(self.confidences[row])} for row in seed_rows
        ]
        miss_counts = np.zeros(len(seed_rows))
        for other_index in nearby_views:
            view = self.views[other_index]
            boxes, ranges_m = _project_cylinders(cylinders, self.view_origins[other_index])
            is_explained = np.zeros(len(seed_rows), bool)
            if len(other_rows := np.flatnonzero(self.view_indices == other_index)):
                columns = _take(boxes, np.s_[:, None])
                similarity = self._compute_similarity(columns, ranges_m[:, None], other_rows)
                is_same_group = self.is_transient[seed_rows, None] == self.is_transient[other_rows]
                similarity *= np.where(is_same_group, 1, _CLASS_MISMATCH_FACTOR)
                best, values = other_rows[similarity.argmax(axis=1)], similarity.max(axis=1)
                is_match = (values > _MIN_SIMILARITY) & (ranges_m < MAX_RANGE_M) & ~is_single
                for index in np.flatnonzero(is_match):
                    matches[index][best[index]] = values[index] * self.confidences[best[index]]
                covered = _compute_covered_share(columns, _take(self.boxes, other_rows))
                is_explained = is_match | (covered.max(axis=1) > _MIN_COVERED_SHARE)
            sizes_rad = np.sqrt(2 * boxes.half_width * (boxes.top - boxes.bottom))
            detectability = (sizes_rad / _MIN_VISIBLE_SIZE_RAD - 0.5).clip(0, 1)
            detectability *= (2 - 2 * ranges_m / MAX_RANGE_M).clip(0, 1)
            in_view, clear = view.compute_visible_shares(points)
            visible_shares = np.where(self.is_transient[seed_rows], in_view, clear)
            miss_counts += ~is_explained * detectability * visible_shares

        depths_m = (
            self.origins[seed_rows, 2] - self.camera_heights_m[seed_rows] - cylinders.bottom_z
        )
        depths = depths_m / (_Sigma.GROUND_M + _Sigma.GROUND_SLOPE * seed_ranges_m)
        # Objects hang or are occluded above the ground, but never extend below it.
        ground_likelihoods = np.exp(-0.5 * (depths / 2) ** 2)
        ground_likelihoods = np.maximum(ground_likelihoods, np.where(depths < 0, 0.7, 0))
        return [
            _Hypothesis(_take(cylinders, i), matches[i], miss_counts[i], ground_likelihoods[i])
            for i in range(len(seed_rows))
            if is_single[i] or len(matches[i]) > 1
        ]

    def build_track(self, hypothesis: _Hypothesis, matches: dict[int, float]) -> Track:
        """Triangulate the detections that a hypothesis has claimed."""
        rows, weights = np.array(list(matches)), np.array(list(matches.values()))
        _, ranges_m = _project_cylinders(hypothesis.cylinder, self.origins[rows])
        boxes = _take(self.boxes, rows)
        center_sigmas = np.hypot(
            self._compute_angle_sigmas(ranges_m, rows),
            _Sigma.CENTER_PER_WIDTH * 2 * boxes.half_width,
        )
        # The ground plane's range is imprecise at grazing angles, and wrong if the foot is hidden.
        has_ground = np.abs(np.log(self.ground_ranges_m[rows] / ranges_m)) < 0.3
        ground_sigmas_m = ranges_m * (0.15 + 0.01 * ranges_m) + self.position_sigmas_m[rows]
        xy, covariance = triangulate_rays(
            self.origins[rows, :2],
            self.rays[rows],
            ranges_m * center_sigmas / np.sqrt(weights),
            ranges_m,
            np.where(has_ground, ground_sigmas_m, ranges_m) * math.sqrt(len(rows)),
        )
        ranges_m = np.linalg.norm(xy - self.origins[rows, :2], axis=1)
        _, _, *sizes = self._build_cylinders(rows, ranges_m)
        bottom_z, top_z, radius_m = (np.average(size, weights=weights / ranges_m) for size in sizes)
        order = np.argsort(boxes.bottom - boxes.top, kind="stable")
        return Track(
            Cylinder(*map(np.asarray, (*xy, bottom_z, top_z, radius_m))),
            math.sqrt(np.trace(covariance)),
            [(self.views[self.view_indices[row]], self.detections[row]) for row in rows[order]],
            float(weights.sum() * hypothesis.ground_likelihood),
            float(hypothesis.miss_count),
            self._count_neighbors(rows[order[0]]),
            bool(has_ground.any() or len(set(self.frame_indices[rows])) > 1),
        )

    def find_fragments(self, cylinder: Cylinder, seed_row: int) -> np.ndarray:
        """Return the rows of similar detections that lie within the cylinder's projections."""
        boxes, ranges_m = _project_cylinders(cylinder, self.origins)
        # From afar, the pose error is comparable to the object's size.
        margins = _FAR_MARGIN_RAD * (ranges_m / MAX_RANGE_M).clip(max=1) ** 2
        boxes = _AngularBoxes(
            boxes.azimuth, boxes.half_width + margins, boxes.bottom - margins, boxes.top + margins
        )
        is_inside = _compute_covered_share(self.boxes, boxes) > _MIN_FRAGMENT_SHARE
        is_similar = self.is_transient == self.is_transient[seed_row]
        return np.flatnonzero(is_inside & is_similar & (ranges_m < 2 * MAX_RANGE_M))

    def _count_neighbors(self, row: int) -> int:
        return len(
            {
                self.views[index].frame_index
                for index in self._find_nearby_views(int(self.view_indices[row]))
                if math.dist(self.view_origins[index], self.origins[row]) < _NEIGHBOR_DISTANCE_M
            }
            - {self.frame_indices[row]}
        )

    def _find_nearby_views(self, view_index: int) -> np.ndarray:
        distances_m = np.linalg.norm(self.view_origins - self.view_origins[view_index], axis=1)
        is_nearby = (distances_m < 1.5 * MAX_RANGE_M) & self.is_oriented
        is_nearby[view_index] = False
        return np.flatnonzero(is_nearby & self.is_oriented[view_index])

    def _intersect_rays(self, rows: np.ndarray, views: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows whose rays meet a similar detection's in `views`, and at which range."""
        baselines = self.origins[:, :2] - self.origins[rows[0], :2]
        is_near = np.linalg.norm(baselines, axis=1) < _MAX_BASELINE_M
        others = np.flatnonzero(np.isin(self.view_indices, views) & is_near)
        rays, other_rays = self.rays[rows, None], self.rays[others]
        depths_m = compute_ray_depths(rays, other_rays, baselines[others])
        has_parallax = abs(np.vecdot(rays, other_rays)) < math.cos(math.radians(_MIN_PARALLAX_DEG))
        is_in_range = ((depths_m > _MIN_RANGE_M) & (depths_m < MAX_RANGE_M)).all(axis=0)
        # The nearer view has the better outline, and so defines the cylinder.
        first, second = np.nonzero(has_parallax & is_in_range & (depths_m[0] <= depths_m[1]))
        rows, others, ranges_m = rows[first], others[second], depths_m[0, first, second]
        projection = _project_cylinders(self._build_cylinders(rows, ranges_m), self.origins[others])
        is_similar = self._compute_similarity(*projection, others) > _MIN_SIMILARITY
        return rows[is_similar], ranges_m[is_similar]

    def _build_cylinders(self, rows: np.ndarray, ranges_m: np.ndarray) -> Cylinder:
        x, y = (self.origins[rows, :2] + self.rays[rows] * ranges_m[:, None]).T
        _, radius_m, bottom_m, top_m = ranges_m * np.tan(_take(self.boxes, rows))
        return Cylinder(
            x, y, self.origins[rows, 2] + bottom_m, self.origins[rows, 2] + top_m, radius_m
        )

    def _compute_angle_sigmas(self, ranges_m: np.ndarray, rows: np.ndarray) -> np.ndarray:
        pose_sigmas = np.hypot(self.angle_sigmas[rows], self.position_sigmas_m[rows] / ranges_m)
        return np.hypot(pose_sigmas, _Sigma.OUTLINE_RAD)

    def _compute_similarity(
        self, predicted: _AngularBoxes, ranges_m: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        """Return the likelihood, from 0 to 1, that the detections in `rows` are the predictions."""
        boxes, sigmas = _take(self.boxes, rows), self._compute_angle_sigmas(ranges_m, rows)
        widths = predicted.half_width + boxes.half_width
        heights = (predicted.top - predicted.bottom + boxes.top - boxes.bottom) / 2
        edge_sigmas = np.hypot(sigmas.clip(max=0.05), _Sigma.EDGE_PER_HEIGHT * heights)
        width_ratios = (boxes.half_width + _Sigma.OUTLINE_RAD) / (
            predicted.half_width + _Sigma.OUTLINE_RAD
        )
        residuals = (
            _wrap_angle(boxes.azimuth - predicted.azimuth)
            / np.hypot(sigmas, _Sigma.CENTER_PER_WIDTH * widths),
            (boxes.top - predicted.top) / edge_sigmas,
            (boxes.bottom - predicted.bottom) / (_Sigma.OCCLUSION_FACTOR * edge_sigmas),
            np.log(width_ratios) / _Sigma.LOG_WIDTH,
        )
        return np.asarray(np.exp(-0.5 * sum(residual**2 for residual in residuals)))
