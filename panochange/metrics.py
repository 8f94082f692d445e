"""Pixel and object metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from .labels import SHREC_LABELS, ObjectLabel

_TRUNCATED_BITS = 15  # of a float32's 23 mantissa bits: levels are at most 0.4 % apart
_BOOTSTRAP_BATCHES = 50
_BOOTSTRAP_RESAMPLES = 2000


class PixelCounts(NamedTuple):
    """The pixel outcomes of one pair. Every ratio is 1 if both masks are empty."""

    true_positives: int
    false_positives: int
    false_negatives: int

    @property
    def precision(self) -> float:
        return float(compute_ratios(self).precision)

    @property
    def recall(self) -> float:
        return float(compute_ratios(self).recall)

    @property
    def f1(self) -> float:
        return float(compute_ratios(self).f1)

    @property
    def iou(self) -> float:
        return float(compute_ratios(self).iou)


class Ratios(NamedTuple):
    """Arrays of one shape, with values from 0 to 1."""

    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray
    iou: np.ndarray


def count_pixel_outcomes(mask: np.ndarray, truth: np.ndarray) -> PixelCounts:
    """Compare a predicted bool `mask` with the bool ground `truth` of the same shape."""
    overlap, predicted, actual = (int(np.count_nonzero(a)) for a in (mask & truth, mask, truth))
    return PixelCounts(overlap, predicted - overlap, actual - overlap)


def pool_counts(counts: Sequence[PixelCounts]) -> PixelCounts:
    """Return the sum of the `counts` of one or more pairs."""
    return PixelCounts(*np.sum(counts, axis=0).tolist())


def compute_ratios(counts: np.ndarray | PixelCounts | Sequence[PixelCounts]) -> Ratios:
    """Return the (...) ratios of (..., 3) `counts` in the order of PixelCounts."""
    overlap, false_positives, false_negatives = np.moveaxis(np.asarray(counts, np.float64), -1, 0)
    union = overlap + false_positives + false_negatives
    divisors = overlap + false_positives, overlap + false_negatives, (overlap + union) / 2, union
    return Ratios(*(np.where(union == 0, 1.0, overlap / np.maximum(d, 0.5)) for d in divisors))


@dataclass(frozen=True)
class PixelScores:
    """The pixel metrics of a set of pairs.

    Attributes:
        f1: The mean of the pairs' F1; the primary metric.
        f1_ci95: The 95 % bootstrap interval of `f1`, over pairs.
        f1_pooled: The F1 of all pixels together.
        f1_of_means: The harmonic mean of `precision` and `recall`.
        f1_empty_as_0: `f1`, with 0 for an empty prediction against an empty ground truth.
        precision: The mean over the pairs.
        recall: The mean over the pairs.
        iou: The mean over the pairs.
    """

    f1: float
    f1_ci95: tuple[float, float]
    f1_pooled: float
    f1_of_means: float
    f1_empty_as_0: float
    precision: float
    recall: float
    iou: float


def score_pixels(counts: Sequence[PixelCounts]) -> PixelScores:
    """Aggregate the `counts` of one or more pairs."""
    ratios = compute_ratios(counts)
    precision, recall, f1, iou = (float(ratio.mean()) for ratio in ratios)
    # A percentile bootstrap. Importing scipy.stats for it would add half a second to each run.
    rng = np.random.default_rng(0)
    batch_shape = _BOOTSTRAP_RESAMPLES // _BOOTSTRAP_BATCHES, len(counts)
    means = [rng.choice(ratios.f1, batch_shape).mean(axis=1) for _ in range(_BOOTSTRAP_BATCHES)]
    low, high = np.percentile(means, [2.5, 97.5]).tolist()
    return PixelScores(
        f1=f1,
        f1_ci95=(low, high),
        f1_pooled=pool_counts(counts).f1,
        f1_of_means=2 * precision * recall / (precision + recall or 1),
        f1_empty_as_0=float(np.mean(ratios.f1 * np.any(counts, axis=1))),
        precision=precision,
        recall=recall,
        iou=iou,
    )


@dataclass(frozen=True, eq=False)
class ScoreHistogram:
    """A cumulative histogram of one pair's scores, which gives its counts at any threshold.

    Scores are rounded up to floats with a short mantissa; counts are exact at those thresholds.

    Attributes:
        levels: (L,) quantized scores, ascending.
        cumulative_counts: (L + 1, 2) changed and unchanged pixels at or above each level.
        changed_count: The number of changed pixels, including those that are not valid.
    """

    levels: np.ndarray
    cumulative_counts: np.ndarray
    changed_count: int

    @classmethod
    def from_scores(
        cls, score: np.ndarray, truth: np.ndarray, valid: np.ndarray | None = None
    ) -> Self:
        """Build it from arrays of one shape. Pixels outside `valid` are never predicted changed."""
        changed_count = int(np.count_nonzero(truth))
        if valid is not None and not valid.all():
            score, truth = score[valid], truth[valid]
        keys = _quantize_scores(score.ravel())
        min_key = int(keys.min()) if keys.size else 0
        keys -= min_key
        keys <<= 1
        keys += ~truth.ravel()
        flat = np.bincount(keys)
        counts = np.pad(flat, (0, len(flat) % 2)).reshape(-1, 2)
        occupied = np.flatnonzero(counts.any(axis=1))
        cumulative = np.cumsum(np.vstack([counts[occupied], [0, 0]])[::-1], axis=0, dtype=np.int32)
        return cls(_dequantize_keys(occupied + min_key), cumulative[::-1], changed_count)

    def count_outcomes(self, thresholds: np.ndarray | float) -> np.ndarray:
        """Return the (..., 3) PixelCounts of `score > threshold` for (...) `thresholds`."""
        indices = np.searchsorted(self.levels, thresholds, side="right")
        positives = self.cumulative_counts[indices].astype(np.int64)
        return np.concatenate([positives, self.changed_count - positives[..., :1]], axis=-1)


def find_best_threshold(histograms: Sequence[ScoreHistogram]) -> float:
    """Return the threshold that maximizes the mean F1 of the pairs with these `histograms`."""
    levels = _merge_levels(histograms)
    best = np.argmax(sum(compute_ratios(item.count_outcomes(levels)).f1 for item in histograms))
    # The midpoint to the next level gives the same counts here, and a margin on other pairs.
    midpoint = levels[best : best + 2].mean(keepdims=True)
    return float(_dequantize_keys(-_quantize_scores(-midpoint))[0])


def compute_precision_recall_curve(histograms: Sequence[ScoreHistogram]) -> Ratios:
    """Return the pooled ratios of `histograms` at every threshold, ascending from -inf."""
    levels = np.concatenate([np.float32([-np.inf]), _merge_levels(histograms)])
    return compute_ratios(np.asarray(sum(item.count_outcomes(levels) for item in histograms)))


def _merge_levels(histograms: Sequence[ScoreHistogram]) -> np.ndarray:
    levels = np.zeros(0, np.float32)
    for histogram in histograms:
        levels = np.union1d(levels, histogram.levels)
    return levels if levels.size else np.zeros(1, np.float32)


def _quantize_scores(score: np.ndarray) -> np.ndarray:
    """Round up to the next level, and return integer keys that are ordered as the levels are."""
    bits = np.ascontiguousarray(score, np.float32).view(np.int32)
    keys = -bits if bits.min(initial=0) >= 0 else np.where(bits < 0, bits & 0x7FFFFFFF, -bits)
    keys >>= _TRUNCATED_BITS
    return np.negative(keys, out=keys)


def _dequantize_keys(keys: np.ndarray) -> np.ndarray:
    magnitudes = (np.abs(keys) << _TRUNCATED_BITS).astype(np.int32).view(np.float32)
    return np.where(keys < 0, -magnitudes, magnitudes)


def compute_confusion_matrix(truth: Sequence[str], predicted: Sequence[str]) -> np.ndarray:
    """Return (5, 6) counts: rows are true SHREC_LABELS, and columns predicted ones and unknown."""
    indices: dict[str, int] = {label: index for index, label in enumerate(ObjectLabel)}
    matrix = np.zeros((len(SHREC_LABELS), len(indices)), np.int64)
    for true_label, predicted_label in zip(truth, predicted, strict=True):
        matrix[indices[true_label], indices[predicted_label]] += 1
    return matrix


@dataclass(frozen=True)
class ObjectScores:
    """SHREC 2023's metrics, and two for the binary decision between changed and `nochange`.

    Attributes:
        object_count: The number of scored objects.
        oa: The overall accuracy.
        miou: The mean IoU of the labels that are true or predicted for some object.
        changed_f1: The F1 of the binary decision.
        changed_mcc: Its Matthews correlation coefficient, with `unknown` as predicted unchanged.
            It is 0 for any constant prediction.
        class_accuracy: The recall of each label; None if no object has it.
        class_iou: The IoU of each label; None if it is neither true nor predicted.
        confusion: The result of `compute_confusion_matrix`.
    """

    object_count: int
    oa: float
    miou: float
    changed_f1: float
    changed_mcc: float
    class_accuracy: dict[str, float | None]
    class_iou: dict[str, float | None]
    confusion: list[list[int]]


def score_objects(confusion: np.ndarray) -> ObjectScores:
    """Aggregate a non-empty (5, 6) `confusion` matrix. `unknown` is never a correct label."""
    correct, actual = confusion.diagonal(), confusion.sum(axis=1)
    union = actual + confusion.sum(axis=0)[:-1] - correct
    tp, fp = float(confusion[1:, 1:-1].sum()), float(confusion[0, 1:-1].sum())
    tn, fn = actual[0] - fp, actual[1:].sum() - tp

    def divide_by_class(divisors: np.ndarray) -> dict[str, float | None]:
        rows = zip(SHREC_LABELS, correct.tolist(), divisors.tolist(), strict=True)
        return {label.value: count / total if total else None for label, count, total in rows}

    margin_product = (tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)
    return ObjectScores(
        object_count=int(actual.sum()),
        oa=float(correct.sum() / actual.sum()),
        miou=float(np.mean(correct[union > 0] / union[union > 0])),
        changed_f1=float(compute_ratios(np.array([tp, fp + confusion[0, -1], fn])).f1),
        changed_mcc=float((tp * tn - fp * fn) / np.sqrt(margin_product or 1)),
        class_accuracy=divide_by_class(actual),
        class_iou=divide_by_class(union),
        confusion=confusion.tolist(),
    )
