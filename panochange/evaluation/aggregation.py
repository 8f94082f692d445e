"""Aggregates one method's sample results, with its training samples scored separately."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from ..metrics import (
    ObjectScores,
    PixelScores,
    compute_confusion_matrix,
    compute_precision_recall_curve,
    score_objects,
    score_pixels,
)
from .sample_results import SampleResult, group_by_subset


@dataclass(frozen=True)
class Scores:
    """One row of the table. Without samples, every metric is None.

    Attributes:
        sample_count: The number of image pairs or scenes.
        pixels: The pixel metrics.
        objects: The object metrics, on a point cloud dataset.
        f1_pooled_best: The pooled F1 at the best threshold on these same samples.
        valid_share: The mean share of pixels that the method compared.
        duration_s: The mean run time per sample.
        thresholds: The distinct thresholds that were used.
        subsets: The scores of each subset.
        training_data: The scores of the training samples, which all of the above exclude.
    """

    sample_count: int = 0
    pixels: PixelScores | None = None
    objects: ObjectScores | None = None
    f1_pooled_best: float | None = None
    valid_share: float | None = None
    duration_s: float | None = None
    thresholds: tuple[float, ...] = ()
    subsets: dict[str, Scores] = field(default_factory=dict)
    training_data: Scores | None = None


def aggregate_scores(results: Sequence[SampleResult]) -> Scores:
    """Return the scores of one or more `results`, overall and per subset."""
    subsets = {name: _split_scores(members) for name, members in group_by_subset(results).items()}
    overall = _split_scores(results) if len(subsets) > 1 else subsets[results[0].subset]
    return replace(overall, subsets=subsets)


def _split_scores(results: Sequence[SampleResult]) -> Scores:
    training = [result for result in results if result.is_training_sample]
    test = [result for result in results if not result.is_training_sample]
    training_scores = _compute_scores(training) if training else None
    return replace(_compute_scores(test) if test else Scores(), training_data=training_scores)


def _compute_scores(results: Sequence[SampleResult]) -> Scores:
    truth = [item.truth for result in results for item in result.objects]
    predicted = [item.predicted for result in results for item in result.objects]
    durations_s = [result.duration_s for result in results if result.duration_s is not None]
    valid_shares = [result.valid_share for result in results if result.valid_share is not None]
    counts = [result.counts for result in results if result.valid_share is not None]
    curve = compute_precision_recall_curve([result.histogram for result in results])
    return Scores(
        sample_count=len(results),
        pixels=score_pixels(counts) if counts else None,
        objects=score_objects(compute_confusion_matrix(truth, predicted)) if truth else None,
        f1_pooled_best=float(curve.f1.max()) if counts else None,
        valid_share=fmean(valid_shares) if valid_shares else None,
        duration_s=fmean(durations_s) if durations_s else None,
        thresholds=tuple(sorted({r.threshold for r in results if r.threshold is not None})),
    )
