"""Scores image methods and saved masks on labeled pairs."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..datasets.fingerprints import is_pair_in_training_set
from ..datasets.image_pairs import SPLITS, ImagePair, read_image_pairs
from ..errors import PanochangeError
from ..geometry.camera import Shape
from ..geometry.raster import resize_nearest
from ..images.reading import read_photo
from ..images.settings import select_method_settings
from ..progress import track_progress
from .method_selection import BASELINE, EvaluatedMethod
from .predictions import SavedMasks
from .report import Evaluation
from .sample_results import Prediction, SampleResult, rescore_out_of_fold, score_prediction

if TYPE_CHECKING:
    from ..images.detector import Detector
    from ..plots.layout import Panel

_MAX_ASPECT_CHANGE = 1.35  # other tools resize 1024x224 to 1024x256, and 4:3 to a square
_PROVISIONAL_THRESHOLD = 1.0  # for a network without a calibrated one; the folds replace it

# Takes a pair and the shape of its mask, and returns a prediction of that shape.
type Predictor = Callable[[ImagePair, Shape], Prediction]


def evaluate_pairs(
    root: Path,
    entries: list[EvaluatedMethod],
    split: str,
    polarity: str | None,
    threshold_source: str,
    settings: dict[str, Any],
) -> Evaluation:
    """Score `entries` and the baseline on the pairs in `root`; see `evaluate` for the arguments."""
    pairs = read_image_pairs(root, polarity, split)
    pair_counts = Counter(pair.subset for pair in pairs)
    out_of_fold = threshold_source == "out of fold"
    if out_of_fold and min(pair_counts.values()) < 2:
        raise PanochangeError(f"{root}: a subset of one pair has no folds; omit `out_of_fold`")
    predictors: dict[str, Predictor] = {}
    for entry in entries:
        entry_settings = select_method_settings(entry.method, settings)
        if out_of_fold and entry_settings.get("network") == "alexnet":
            entry_settings["threshold"] = _PROVISIONAL_THRESHOLD
        predictors[entry.name] = load_predictor(entry, pairs, entry_settings)
    predictors[BASELINE] = lambda _, shape: Prediction.from_mask(np.ones(shape, bool))
    results: dict[str, list[SampleResult]] = {name: [] for name in predictors}
    for pair in track_progress(pairs, "Scoring pairs"):
        truth = pair.read_ground_truth()
        for name, predict in predictors.items():
            prediction = predict(pair, truth.changed.shape)
            result = score_prediction(pair.name, pair.subset, prediction, truth)
            results[name].append(replace(result, fold=pair.fold))
    for entry in entries if out_of_fold else ():
        results[entry.name] = rescore_out_of_fold(results[entry.name])

    split_names = sorted({pair.t0.parents[1].name.lower() for pair in pairs} & set(SPLITS))
    source = f" from {' and '.join(split_names)}" if split_names else ""
    subsets = {pair.subset: pair for pair in pairs}
    notes = [
        f"{subset}: {pair_counts[subset]} pair{'s' * (pair_counts[subset] > 1)}{source}. "
        + ("Masks have the classes 0 and 1; pixels of 255 are ignored. " * pair.has_ignore_value)
        + f"Changed is {pair.polarity} in the masks, "
        + ("as given." if polarity else "as inferred; --polarity overrides that.")
        for subset, pair in subsets.items()
    ]
    notes.append(
        "F1 per image, the primary metric, is the mean of each pair's F1. F1 pooled counts all "
        "pixels together. F1 of means is that of the mean precision and the mean recall."
    )
    polarities = {subset: pair.polarity for subset, pair in subsets.items()}
    draw_pair = partial(_draw_pair, pairs, predictors, out_of_fold)
    return Evaluation(root, entries, results, threshold_source, polarities, notes, draw_pair)


def load_predictor(
    entry: EvaluatedMethod, pairs: Sequence[ImagePair], settings: dict[str, Any]
) -> Predictor:
    """Load the image method of `entry` with `settings`, or find its saved masks for `pairs`."""
    if entry.method is None and entry.path:
        saved = SavedMasks(entry.path, pairs, settings.get("threshold"))
        return lambda pair, shape: _resize_prediction(
            saved.read_prediction(pair), saved.paths[pair], shape, pair
        )
    return partial(_run_detector, load_detector(entry, settings))


def load_detector(entry: EvaluatedMethod, settings: dict[str, Any]) -> Detector:
    """Load the image method of `entry`, with those `settings` that apply to it."""
    from ..images.detector import Detector

    assert entry.method
    return Detector(
        entry.method, weights=entry.path, **select_method_settings(entry.method, settings)
    )


def _run_detector(detector: Detector, pair: ImagePair, shape: Shape) -> Prediction:
    """Predict a pair, timed from decoding to the mask."""
    start_time = time.perf_counter()
    t0, t1 = detector.read(pair.t0), detector.read(pair.t1)
    change = detector(t0, t1)
    duration_s = time.perf_counter() - start_time
    prediction = replace(
        Prediction.from_change_map(change),
        duration_s=duration_s,
        is_training_sample=is_pair_in_training_set(t0.rgb, t1.rgb, detector.trained_on),
    )
    return _resize_prediction(prediction, pair.t0, shape, pair)


def _resize_prediction(
    prediction: Prediction, source: Path, shape: Shape, pair: ImagePair
) -> Prediction:
    height, width = prediction.mask.shape
    if not 1 / _MAX_ASPECT_CHANGE < width / height * shape[0] / shape[1] < _MAX_ASPECT_CHANGE:
        raise PanochangeError(
            f"{source}: is {width}x{height} and {pair.mask} is {shape[1]}x{shape[0]}, "
            "so they cannot show the same view; give them one aspect ratio"
        )
    return prediction.map_arrays(lambda array: resize_nearest(array, shape))


def _draw_pair(
    pairs: list[ImagePair],
    predictors: dict[str, Predictor],
    out_of_fold: bool,
    name: str,
    result: SampleResult,
) -> Sequence[Panel]:
    from ..plots.scores import build_error_row

    pair = next(pair for pair in pairs if (pair.subset, pair.name) == (result.subset, result.name))
    truth = pair.read_ground_truth()
    prediction = predictors[name](pair, truth.changed.shape)
    mask = prediction.score > result.threshold if out_of_fold else prediction.mask
    t0, t1 = read_photo(pair.t0).rgb, read_photo(pair.t1).rgb
    title = f"{name}: F1 {result.counts.f1:.3f}" + " (training data)" * result.is_training_sample
    valid = prediction.valid & truth.valid
    return build_error_row(f"{pair.subset}/{pair.name}", title, t0, t1, mask, truth.changed, valid)
