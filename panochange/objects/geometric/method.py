"""The method `geometric`: rule-based tests of an object's presence, shape and color."""

from functools import partial

import numpy as np

from ...clouds.ground import GROUND_THICKNESS_M
from ...labels import ObjectLabel
from ...progress import track_progress
from ..methods import UNKNOWN_PREDICTION, ObjectMethod, ObjectPrediction
from ..neighborhood import Neighborhood
from ..scene import IndexedScene
from ..segmentation import compute_seed_distance_m
from .color import score_color_change
from .occlusion import has_ground_points, is_object_observable
from .shape import BASE_HEIGHT_M, MIN_POST_HEIGHT_M, ObjectPoints, score_shape_change

_MIN_POINT_COUNT = 3
_NEIGHBOR_MARGIN_M = 0.3  # a segment this much farther from the listed position is another object
_MAX_FRAGMENT_FRACTION = 0.12  # of the object's points; so few may belong to another object
_BASE_RADIUS_MARGIN = 1.4  # a replacement may be thicker
_STEM_HEIGHT_FRACTION = 0.75  # a plate or a lamp may begin above it
_SHAPE_EXPONENT, _COLOR_EXPONENT = 2, 6  # turn each score into odds


def load_geometric() -> ObjectMethod:
    """Return the method `geometric`."""
    return lambda scene, positions: [
        classify_object(scene, position) for position in track_progress(positions, "Classifying")
    ]


def classify_object(scene: IndexedScene, position: np.ndarray) -> ObjectPrediction:
    """Test the object at `position` (3,) for a change of presence, then of shape, then of color."""
    neighborhoods, indices = scene.extract_object(position)
    if max(map(len, indices)) < _MIN_POINT_COUNT:
        is_empty = all(map(has_ground_points, neighborhoods))
        return ObjectPrediction(ObjectLabel.NOCHANGE, 0.5) if is_empty else UNKNOWN_PREDICTION
    objects = [
        ObjectPoints.from_neighborhood(
            neighborhoods[epoch], indices[epoch], neighborhoods[1 - epoch]
        )
        for epoch in (0, 1)
    ]

    for absent_epoch, label in enumerate((ObjectLabel.ADDED, ObjectLabel.REMOVED)):
        present, remainder = objects[1 - absent_epoch], objects[absent_epoch]
        is_stem_absent = _is_stem_absent(present, neighborhoods[absent_epoch])
        if is_stem_absent or _lacks_counterpart(present, remainder):
            if not is_object_observable(
                scene.pair, absent_epoch, neighborhoods, position, present.points
            ):
                return UNKNOWN_PREDICTION
            confidence = len(present) / (len(present) + len(remainder) + 1)
            return ObjectPrediction(label, max(0.5, confidence))

    def measure_line_of_sight(epoch: int, points: np.ndarray) -> np.ndarray | None:
        return scene.pair.measure_line_of_sight(epoch, points + position)

    tests = [partial(measure_line_of_sight, epoch) for epoch in (0, 1)]
    shape_probability = _to_probability(score_shape_change(objects, tests), _SHAPE_EXPONENT)
    if shape_probability > 0.5:
        return ObjectPrediction(ObjectLabel.CHANGE, shape_probability)
    color_probability = _to_probability(score_color_change(neighborhoods, indices), _COLOR_EXPONENT)
    label = ObjectLabel.COLOR_CHANGE if color_probability > 0.5 else ObjectLabel.NOCHANGE
    color_confidence = max(color_probability, 1 - color_probability)
    return ObjectPrediction(label, min(1 - shape_probability, color_confidence))


def _lacks_counterpart(present: ObjectPoints, remainder: ObjectPoints) -> bool:
    """Whether `remainder`, the other date's segment, is not the same object as `present`."""
    if min(len(present), len(remainder)) < _MIN_POINT_COUNT:
        return len(present) >= _MIN_POINT_COUNT
    present_distance_m, remainder_distance_m = (
        np.sort(compute_seed_distance_m(segment.points, segment.height_m))[_MIN_POINT_COUNT - 1]
        for segment in (present, remainder)
    )
    if remainder_distance_m > present_distance_m + _NEIGHBOR_MARGIN_M:
        return True
    # Behind a parked car, only the top of an object may be visible.
    is_top = (remainder.height_m > 0.7 * present.height_m.max()) & (remainder.distance < 1)
    is_part_of_object = ~remainder.touches_neighbor | (remainder.distance < 0.5)
    is_fragment = is_part_of_object.sum() < _MAX_FRAGMENT_FRACTION * len(present)
    return bool(is_fragment and is_top.mean() < 0.5 and np.mean(present.distance > 1) > 0.7)


def _is_stem_absent(present: ObjectPoints, other: Neighborhood) -> bool:
    """Whether the other date has nothing where a post stands, whatever it has beside or above."""
    top_m = present.height_m.max(initial=0)
    base = present.points[present.height_m < BASE_HEIGHT_M, :2]
    if top_m < MIN_POST_HEIGHT_M or len(base) < _MIN_POINT_COUNT:
        return False
    center = np.median(base, axis=0)
    radius_m = _BASE_RADIUS_MARGIN * np.quantile(np.hypot(*(base - center).T), 0.8) + 0.04
    if np.hypot(*center) > radius_m:  # another post, beside the listed position
        return False
    max_height_m = _STEM_HEIGHT_FRACTION * top_m
    is_inside = np.hypot(*(other.points[:, :2] - center).T) < radius_m
    is_inside &= (other.height_m > GROUND_THICKNESS_M) & (other.height_m < max_height_m)
    is_unmatched = present.distance[present.height_m < max_height_m] > 1
    return bool(is_inside.sum() < _MIN_POINT_COUNT and is_unmatched.mean() > 0.8)


def _to_probability(score: float, exponent: int) -> float:
    """Map a score with the threshold 1 to a probability of at least 0.01."""
    odds = max(score**exponent, 0.01)
    return odds / (1 + odds)
