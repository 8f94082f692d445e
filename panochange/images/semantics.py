"""The class of each pixel at each date, and the segmentation of a change mask into objects."""

import heapq
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from ..geometry.camera import Shape
from ..geometry.raster import get_pixel_centers, label_components, resize_image
from ..labels import ALL_CLASSES, DEBRIS, FOREGROUND_ORDER, RegionKind
from .alignment.warping import warp_image
from .methods import ImagePrediction
from .pair import AlignedPair

if TYPE_CHECKING:
    from .debris import DebrisClassifier

_KINDS = (RegionKind.CHANGED, RegionKind.ADDED, RegionKind.REMOVED)
_CHANGED, _ADDED, _REMOVED = range(len(_KINDS))
_MAX_DISPLACEMENT_SAMPLE_COUNT = 400
_BUILDING, _DEBRIS = ALL_CLASSES.index("building"), ALL_CLASSES.index(DEBRIS)
_IS_BACKGROUND = np.isin(ALL_CLASSES, ("sky", "ground"))
_FOREGROUND_RANK = np.array([FOREGROUND_ORDER.index(name) for name in ALL_CLASSES], np.float32)
# Debris in place of a building is a removed building.
_FOREGROUND_RANK[_DEBRIS] = _FOREGROUND_RANK[_BUILDING] - 0.5


@dataclass(frozen=True)
class SegmentationConfig:
    """The tuned values of the segmentation, chosen on simulated streets and on TSUNAMI.

    Attributes:
        width: The width in pixels of the maps that it works on.
        smoothing_cells: The side of the window over which classes and date scores are averaged.
        min_date_ratio: A date shows the change if its score is this fraction of the other's.
        background_weight: The factor on sky and ground at the only date that shows the change.
            Class maps are coarser than outlines, so they take an object's rim for background.
        min_area_cells: A smaller segment is merged into a larger neighbor.
        min_area_ratio: So is a small segment below this fraction of a neighbor of its kind.
        min_class_probability: So is a segment with a lower mean probability of its class, if it
            is small or has its neighbor's kind.
        max_merged_area_cells: The area below which a segment counts as small.
        min_kind_ratio: An object that is partly `changed` is `added` or `removed` if that other
            part has this fraction of the changed part's area.
        ignore_margin_px: Without date scores, background this close to an ignored class is
            ignored too, since it is that object's rim or shadow.
        min_building_probability: Without date scores, a pixel above this at either date is never
            ignored.
    """

    width: int = 512
    smoothing_cells: float = 1.0
    min_date_ratio: float = 0.6
    background_weight: float = 0.25
    min_area_cells: float = 1.5
    min_area_ratio: float = 0.1
    min_class_probability: float = 0.6
    max_merged_area_cells: float = 4.0
    min_kind_ratio: float = 0.25
    ignore_margin_px: int = 10
    min_building_probability: float = 0.4


_CONFIG = SegmentationConfig()


@dataclass(frozen=True, eq=False)
class SemanticMaps:
    """Low-resolution maps over a pair's band. Date 1's objects are at their positions in t0.

    Attributes:
        probabilities: (2, h, w, len(ALL_CLASSES)) float32 class probabilities of each date.
        date_scores: (2, h, w) float32, as in `ImagePrediction`, or None.
        displacement: (h, w, 2) float32 image fractions by which date 1's pixel was moved here.
        cell_area: The area in pixels of one cell of the encoder.
        wraps: Whether the last column is adjacent to the first.
    """

    probabilities: np.ndarray
    date_scores: np.ndarray | None
    displacement: np.ndarray
    cell_area: float
    wraps: bool

    @property
    def shape(self) -> Shape:
        """The (h, w) of the maps."""
        return self.probabilities.shape[1:3]


class Segment(NamedTuple):
    """What one segment of a change mask shows.

    Attributes:
        kind: A value of `RegionKind`.
        before: Its class at t0.
        after: Its class at t1.
        positions: (N, 2) image fractions of a sample of its pixels that were moved from their
            positions in `warped_rgb1`. Empty if most of its pixels were not moved.
        displacements: (N, 2) image fractions by which those were moved.
    """

    kind: str
    before: str
    after: str
    positions: np.ndarray
    displacements: np.ndarray

    @property
    def class_name(self) -> str:
        """The class of the object that changed."""
        return self.after if self.kind == RegionKind.ADDED else self.before

    def undo_displacement(self, points: np.ndarray) -> np.ndarray:
        """Return the positions in `warped_rgb1` of (N, 2) points on the segment in t0's frame."""
        if not len(self.positions):
            return points
        nearest = np.square(points[:, None] - self.positions).sum(axis=2).argmin(axis=1)
        return points - self.displacements[nearest]


def compute_semantic_maps(
    pair: AlignedPair, prediction: ImagePrediction, debris_classifier: DebrisClassifier
) -> SemanticMaps:
    """Return the classes and the date scores of a pair with encodings, in t0's frame."""
    band_height, band_width = pair.valid.shape
    width = min(_CONFIG.width, band_width)
    shape = max(1, round(width * band_height / band_width)), width
    before, after = (
        resize_image(debris_classifier.compute_class_probabilities(encoding), shape)
        for encoding in pair.encodings
    )
    probabilities = np.stack([before, warp_image(after, pair.alignment, pair.camera)])
    date_scores, displacement = None, np.zeros((*shape, 2), np.float32)
    if prediction.date_scores is not None:
        date_scores = np.stack([resize_image(score, shape) for score in prediction.date_scores])
        if prediction.t1_to_t0 is not None and prediction.t1_to_t0.any():
            flow = cv2.resize(prediction.t1_to_t0, shape[::-1], interpolation=cv2.INTER_NEAREST)
            source_indices = _invert_flow(flow, date_scores[1], pair.camera.wraps)
            targets = source_indices >= 0
            sources = np.unravel_index(source_indices[targets], shape)
            moved_scores = date_scores[1][sources]
            date_scores[1][flow.any(axis=2)] = 0
            is_visible = moved_scores > date_scores[1][targets]
            targets[targets.copy()] = is_visible
            date_scores[1][targets] = moved_scores[is_visible]
            probabilities[1][targets] = probabilities[1][sources][is_visible]
            displacement[targets] = flow[sources][is_visible]
    cell_area = shape[0] * shape[1] / pair.encodings[0].valid_share.size
    return SemanticMaps(probabilities, date_scores, displacement, cell_area, pair.camera.wraps)


def _invert_flow(flow: np.ndarray, score: np.ndarray, wraps: bool) -> np.ndarray:
    """Return the (h, w) flat index of the pixel that a nonzero `flow` moves here, or else -1.

    Where several pixels move to one position, the one with the highest `score` is taken.
    """
    height, width = score.shape
    y, x = np.nonzero(flow.any(axis=2))
    order = score[y, x].argsort()
    y, x = y[order], x[order]
    dx, dy = np.rint(flow[y, x] * (width, height)).astype(int).T
    target_x = (x + dx) % width if wraps else (x + dx).clip(0, width - 1)
    indices = np.full(score.shape, -1, np.float32)
    indices[(y + dy).clip(0, height - 1), target_x] = y * width + x
    # A flow that magnifies an object leaves gaps between its pixels.
    filled = cv2.morphologyEx(indices, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    return np.where(indices < 0, filled, indices).astype(int)


def find_ignored_pixels(maps: SemanticMaps, class_names: tuple[str, ...]) -> np.ndarray:
    """Return the (h, w) pixels at which both dates show only `class_names`, sky or ground.

    This is the rule for methods without date scores, which cannot tell a car that is parked in
    front of a building from one that is parked where the building stood.
    """
    is_listed, classes = np.isin(ALL_CLASSES, class_names), maps.probabilities.argmax(3)
    kernel = np.ones((2 * _CONFIG.ignore_margin_px + 1,) * 2, np.uint8)
    is_near = cv2.dilate(is_listed[classes].any(0).view(np.uint8), kernel).view(bool)
    has_building = maps.probabilities[..., _BUILDING].max(0) > _CONFIG.min_building_probability
    return is_near & (is_listed | _IS_BACKGROUND)[classes].all(0) & ~has_building


def segment_changes(
    maps: SemanticMaps, mask: np.ndarray, ignored_classes: tuple[str, ...] = ()
) -> tuple[np.ndarray, dict[int, Segment]]:
    """Split a change mask into segments of one kind and one class each.

    Args:
        maps: The pair's classes and date scores.
        mask: (h, w) bool, in the shape of `maps`.
        ignored_classes: Where both dates show a changed object, one of these classes yields to
            the other date's.

    Returns:
        The (h, w) int32 labels, 0 outside `mask`, and each label's description.
    """
    labels = np.zeros(mask.shape, np.int32)
    if not mask.any():
        return labels, {}
    probabilities, kinds = _classify_changed_pixels(maps, mask, ignored_classes)
    classes = probabilities.argmax(2)
    subject_probabilities = np.where((kinds == _ADDED)[:, None], probabilities[1], probabilities[0])
    subjects = subject_probabilities.argmax(1)
    pixel_categories = np.full(mask.shape, -1)
    pixel_categories[mask] = kinds * len(ALL_CLASSES) + subjects
    categories = [(_CHANGED, 0)]  # the (kind, class) of each label
    for category in np.unique(pixel_categories[mask]).tolist():
        components = label_components(inside := pixel_categories == category, maps.wraps)
        labels[inside] = components[inside] + len(categories) - 1
        categories += [divmod(category, len(ALL_CLASSES))] * int(components.max())
    confidences = subject_probabilities.max(1) / subject_probabilities.sum(1)
    pixel_counts = np.bincount(labels[mask], minlength=len(categories)).clip(min=1)
    confidences = np.bincount(labels[mask], confidences, len(categories)) / pixel_counts
    labels = _merge_fragments(labels, categories, confidences, maps)[labels]

    pixel_labels, segments = labels[mask], {}
    positions, displacements = get_pixel_centers(mask.shape)[mask], maps.displacement[mask]
    is_moved = displacements.any(axis=1)
    for label in np.unique(pixel_labels).tolist():
        (kind, subject), inside = categories[label], pixel_labels == label
        before, after = (np.bincount(date_classes[inside]).argmax() for date_classes in classes)
        moved = np.flatnonzero(inside & is_moved & (is_moved[inside].mean() > 0.5))
        moved = moved[:: 1 + len(moved) // _MAX_DISPLACEMENT_SAMPLE_COUNT]
        segments[label] = Segment(
            _KINDS[kind].value,
            ALL_CLASSES[before if kind == _ADDED else subject],
            ALL_CLASSES[after if kind == _REMOVED else subject],
            positions[moved],
            displacements[moved],
        )
    return labels, segments


def _classify_changed_pixels(
    maps: SemanticMaps, mask: np.ndarray, ignored_classes: tuple[str, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (2, N, classes) unnormalized probabilities and the (N,) kinds within `mask`."""
    window = (round(_CONFIG.smoothing_cells * maps.cell_area**0.5) | 1,) * 2

    def smooth_within_mask(values: np.ndarray) -> np.ndarray:
        return cv2.blur(values * mask[..., None], window)[mask]

    probabilities = np.stack([smooth_within_mask(date) for date in maps.probabilities])
    shows_change, rank = np.ones(probabilities.shape[:2], bool), _FOREGROUND_RANK
    if maps.date_scores is not None:
        scores = smooth_within_mask(np.dstack(tuple(maps.date_scores))).T
        shows_change = scores >= _CONFIG.min_date_ratio * scores.max(0)
        is_only_date = shows_change & ~shows_change[::-1]
        probabilities[is_only_date[..., None] & _IS_BACKGROUND] *= _CONFIG.background_weight
        rank = rank - len(rank) * np.isin(ALL_CLASSES, ignored_classes)
    classes = probabilities.argmax(2)
    is_object = ~_IS_BACKGROUND[classes]
    # Newly visible background is not an object: what changed is the other date's.
    is_subject = is_object & (shows_change | ~is_object[::-1])
    before_rank, after_rank = np.where(is_subject, rank[classes], -np.inf)
    kinds = np.select([after_rank > before_rank, after_rank < before_rank], [_ADDED, _REMOVED])
    return probabilities, kinds


def _merge_fragments(
    labels: np.ndarray,
    categories: list[tuple[int, int]],
    confidences: np.ndarray,
    maps: SemanticMaps,
) -> np.ndarray:
    """Return the lookup table that merges each fragment into its best larger neighbor.

    Args:
        labels: (h, w) connected components of one category each.
        categories: The (kind, class) of each label. A merge may update the kind.
        confidences: The mean probability of each label's class.
        maps: The maps that `labels` were derived from.
    """
    areas = (np.bincount(labels.ravel(), minlength=len(categories)) / maps.cell_area).tolist()
    borders = _measure_borders(labels, maps.wraps)
    table = np.arange(len(categories), dtype=np.int32)

    def is_same_object(label: int, neighbor: int) -> bool:
        """An object is `changed` wherever the other date shows something of its class."""
        (kind, subject), (other_kind, other_subject) = categories[label], categories[neighbor]
        return subject == other_subject and (kind == other_kind or _CHANGED in (kind, other_kind))

    def is_fragment_of(label: int, neighbor: int) -> bool:
        (kind, subject), area = categories[label], areas[label]
        is_small = area < _CONFIG.max_merged_area_cells
        is_minor = is_small and area < _CONFIG.min_area_ratio * areas[neighbor]
        is_uncertain = confidences[label] < _CONFIG.min_class_probability
        return areas[neighbor] >= area and (
            area < _CONFIG.min_area_cells
            or _IS_BACKGROUND[subject]
            or is_same_object(label, neighbor)
            or (is_uncertain and is_small)
            or (categories[neighbor][0] == kind and (is_minor or is_uncertain))
        )

    queue = sorted((areas[label], label) for label in borders)  # a heap, smallest first
    while queue:
        queued_area, label = heapq.heappop(queue)
        if queued_area != areas[label]:  # it has grown, and was queued again
            continue
        if not (candidates := [other for other in borders[label] if is_fragment_of(label, other)]):
            continue
        target = max(candidates, key=borders[label].__getitem__)
        is_decisive = areas[label] >= _CONFIG.min_kind_ratio * areas[target]
        if is_decisive and categories[target][0] == _CHANGED and is_same_object(label, target):
            categories[target] = categories[label]
        table[table == label] = target
        areas[target] += areas[label]
        for neighbor, length in borders.pop(label).items():
            del borders[neighbor][label]
            if neighbor != target:
                borders[neighbor][target] += length
                borders[target][neighbor] += length
            heapq.heappush(queue, (areas[neighbor], neighbor))
    return table


def _measure_borders(labels: np.ndarray, wraps: bool) -> dict[int, Counter[int]]:
    """Return the length in pixels of the border between every two adjacent nonzero labels."""
    padded = np.hstack([labels, labels[:, :1]]) if wraps else labels
    borders: dict[int, Counter[int]] = defaultdict(Counter)
    pairs: list[tuple[int, int]] = []
    for first, second in ((labels[:-1], labels[1:]), (padded[:, :-1], padded[:, 1:])):
        is_border = (first != second) & (first > 0) & (second > 0)
        pairs += zip(first[is_border].tolist(), second[is_border].tolist(), strict=True)
    for (label, neighbor), length in Counter(pairs).items():
        borders[label][neighbor] += length
        borders[neighbor][label] += length
    return borders
