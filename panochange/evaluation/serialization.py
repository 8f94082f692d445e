"""The stored formats of an evaluation: scores.json, pairs.csv and objects.csv."""

from typing import Any

from .aggregation import Scores
from .sample_results import ObjectResult, SampleResult

FORMAT_VERSION = 1


def serialize_scores(scores: Scores) -> dict[str, Any]:
    """Return one method's entry in scores.json. Object keys exist only for point cloud datasets."""
    pixels, objects, training = scores.pixels, scores.objects, scores.training_data
    entry: dict[str, Any] = {
        "f1": pixels and pixels.f1,
        "f1_ci95": pixels and pixels.f1_ci95,
        "f1_pooled": pixels and pixels.f1_pooled,
        "f1_of_means": pixels and pixels.f1_of_means,
        "f1_empty_as_0": pixels and pixels.f1_empty_as_0,
        "precision": pixels and pixels.precision,
        "recall": pixels and pixels.recall,
        "iou": pixels and pixels.iou,
    }
    if objects or (training and training.objects):
        entry |= {
            "objects": objects and objects.object_count,
            "oa": objects and objects.oa,
            "miou": objects and objects.miou,
            "changed_f1": objects and objects.changed_f1,
            "changed_mcc": objects and objects.changed_mcc,
            "class_accuracy": objects and objects.class_accuracy,
            "class_iou": objects and objects.class_iou,
            "confusion": objects and objects.confusion,
        }
    return entry | {
        "pairs": scores.sample_count,
        "f1_pooled_best": scores.f1_pooled_best,
        "valid_share": scores.valid_share,
        "seconds": scores.duration_s,
        "thresholds": scores.thresholds,
        "subsets": {name: serialize_scores(subset) for name, subset in scores.subsets.items()},
        "training_data": training and serialize_scores(training),
    }


def serialize_sample(method: str, result: SampleResult) -> dict[str, Any]:
    """Return the pairs.csv row of one `method` on one sample."""
    counts = None if result.valid_share is None else result.counts
    return {
        "method": method,
        "subset": result.subset,
        "name": result.name,
        "fold": result.fold,
        "training_data": int(result.is_training_sample),
        "f1": _round_significant(counts and counts.f1),
        "precision": _round_significant(counts and counts.precision),
        "recall": _round_significant(counts and counts.recall),
        "iou": _round_significant(counts and counts.iou),
        "hits": result.counts.true_positives,
        "false_alarms": result.counts.false_positives,
        "misses": result.counts.false_negatives,
        "threshold": _round_significant(result.threshold),
        "valid_share": _round_significant(result.valid_share),
        "seconds": _round_significant(result.duration_s),
    }


def serialize_object(method: str, scene: str, result: ObjectResult) -> dict[str, Any]:
    """Return the objects.csv row of one `method` on one object of a `scene`."""
    return {
        "method": method,
        "scene": scene,
        "name": result.name,
        "truth": result.truth,
        "predicted": result.predicted,
    }


def _round_significant(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.6g}")
