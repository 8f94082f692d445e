"""One method's prediction for one pair or scene, and the counts that are kept of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import cv2
import numpy as np

from ..datasets.folds import assign_folds
from ..io.images import GroundTruth
from ..labels import RegionKind
from ..metrics import PixelCounts, ScoreHistogram, count_pixel_outcomes, find_best_threshold
from ..results.change_map import ChangeMap

REGION_KINDS = tuple(RegionKind)  # the first, `changed`, is the default


@dataclass(frozen=True, eq=False)
class Prediction:
    """The part of a ChangeMap that is scored. All arrays have one shape.

    Attributes:
        score: float32; higher means more change.
        mask: bool; True means changed.
        valid: bool; False where the method could not compare.
        threshold: The threshold that gave `mask`; None for a mask without scores.
        kind_index: uint8 indices into REGION_KINDS, if the method names kinds of change.
        duration_s: The method's run time.
        is_training_sample: Whether the method was trained on this sample.
    """

    score: np.ndarray
    mask: np.ndarray
    valid: np.ndarray
    threshold: float | None
    kind_index: np.ndarray | None = None
    duration_s: float | None = None
    is_training_sample: bool = False

    @classmethod
    def from_change_map(cls, change: ChangeMap) -> Self:
        """Take the arrays of `change`, and rasterize the kinds of its regions."""
        kind_index = np.zeros(change.mask.shape, np.uint8)
        for region in change.regions:
            rings = [np.array(ring, np.int32) for ring in region.outline]
            cv2.fillPoly(kind_index, rings, REGION_KINDS.index(RegionKind(region.kind)))
        return cls(change.score, change.mask, change.valid, change.threshold, kind_index)

    @classmethod
    def from_mask(cls, mask: np.ndarray, valid: np.ndarray | None = None) -> Self:
        """Wrap a bool `mask`; by default every pixel is valid."""
        valid = np.ones_like(mask) if valid is None else valid
        return cls(mask.astype(np.float32), mask, valid, None)

    def map_arrays(self, function: Callable[[np.ndarray], np.ndarray]) -> Self:
        """Return a copy with `function`, such as a resize, applied to each array."""
        score, mask, valid = map(function, (self.score, self.mask, self.valid))
        kind_index = None if self.kind_index is None else function(self.kind_index)
        return replace(self, score=score, mask=mask, valid=valid, kind_index=kind_index)


class ObjectResult(NamedTuple):
    """The true and the predicted label of one object."""

    name: str
    truth: str
    predicted: str


@dataclass(frozen=True, eq=False)
class SampleResult:
    """One method's result on one pair or scene, without any full-size array.

    Attributes:
        name: The pair's or the scene's name.
        subset: The name of its subset.
        counts: The pixel outcomes at `threshold`.
        histogram: The pixel outcomes at any threshold.
        threshold: As in Prediction.
        valid_share: The share of scored pixels that the method compared; None if none is scored.
        duration_s: As in Prediction.
        is_training_sample: As in Prediction.
        fold: The fold that tests this sample, if any.
        objects: The results for a scene's objects.
    """

    name: str
    subset: str
    counts: PixelCounts
    histogram: ScoreHistogram
    threshold: float | None
    valid_share: float | None
    duration_s: float | None = None
    is_training_sample: bool = False
    fold: int | None = None
    objects: tuple[ObjectResult, ...] = ()


def score_prediction(
    name: str, subset: str, prediction: Prediction, truth: GroundTruth
) -> SampleResult:
    """Score `prediction` on the valid pixels of `truth`, which has the same shape.

    A pixel that the method could not compare counts as predicted unchanged.
    """
    changed = truth.changed
    if not truth.valid.all():
        prediction = prediction.map_arrays(lambda array: array[truth.valid])
        changed = changed[truth.valid]
    return SampleResult(
        name,
        subset,
        count_pixel_outcomes(prediction.mask & prediction.valid, changed),
        ScoreHistogram.from_scores(prediction.score, changed, prediction.valid),
        prediction.threshold,
        float(prediction.valid.mean()) if changed.size else None,
        prediction.duration_s,
        prediction.is_training_sample,
    )


def group_by_subset(results: Sequence[SampleResult]) -> dict[str, list[SampleResult]]:
    """Return `results` by the name of their subset, in their order."""
    subsets: dict[str, list[SampleResult]] = {}
    for result in results:
        subsets.setdefault(result.subset, []).append(result)
    return subsets


def rescore_out_of_fold(results: Sequence[SampleResult]) -> list[SampleResult]:
    """Score each of `results` again, at the best threshold on the other folds of its subset."""
    rescored = {}
    for members in group_by_subset(results).values():
        folds = dict(zip(members, assign_folds([item.fold for item in members]), strict=True))
        thresholds = {
            fold: find_best_threshold([item.histogram for item in members if folds[item] != fold])
            for fold in set(folds.values())
        }
        for item, fold in folds.items():
            counts = PixelCounts(*item.histogram.count_outcomes(thresholds[fold]).tolist())
            rescored[item] = replace(item, counts=counts, threshold=thresholds[fold], fold=fold)
    return [rescored[result] for result in results]
