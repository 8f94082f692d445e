import numpy as np
import pytest
from sklearn import metrics as sklearn

from panochange import metrics
from panochange.labels import SHREC_LABELS, ObjectLabel
from panochange.metrics import PixelCounts, ScoreHistogram

LABELS, UNKNOWN = [label.value for label in SHREC_LABELS], ObjectLabel.UNKNOWN.value


def test_one_pair_matches_manual_counts():
    truth = np.array([[1, 1, 1, 1, 0, 0, 0, 0]], bool)
    counts = metrics.count_pixel_outcomes(np.array([[0, 1, 1, 1, 1, 1, 0, 0]], bool), truth)
    assert counts == (3, 2, 1)
    assert (counts.precision, counts.recall, counts.iou) == (3 / 5, 3 / 4, 3 / 6)
    assert counts.f1 == pytest.approx(2 / 3)


def test_three_f1_definitions_match_manual_counts():
    scores = metrics.score_pixels([PixelCounts(1, 0, 3), PixelCounts(10, 10, 0)])
    assert scores.f1 == pytest.approx((2 / 5 + 2 / 3) / 2)
    assert scores.f1_pooled == pytest.approx(22 / 35)
    assert (scores.precision, scores.recall) == (3 / 4, 5 / 8)
    assert scores.f1_of_means == pytest.approx(15 / 22)


def test_empty_masks():
    assert [PixelCounts(*c).f1 for c in ((0, 0, 0), (0, 1, 0), (0, 0, 1))] == [1, 0, 0]
    scores = metrics.score_pixels([PixelCounts(0, 0, 0), PixelCounts(1, 1, 1)])
    assert (scores.f1, scores.f1_empty_as_0) == (0.75, 0.25)


def test_pixels_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.random((12, 500)) < rng.uniform(0.05, 0.5, (12, 1))
    mask = truth ^ (rng.random(truth.shape) < 0.2)
    scores = metrics.score_pixels(list(map(metrics.count_pixel_outcomes, mask, truth, strict=True)))
    expected = sklearn.precision_recall_fscore_support(truth, mask, average="samples")
    assert (scores.precision, scores.recall, scores.f1) == pytest.approx(expected[:3])
    assert scores.iou == pytest.approx(sklearn.jaccard_score(truth, mask, average="samples"))
    assert scores.f1_pooled == pytest.approx(sklearn.f1_score(truth, mask, average="micro"))


def test_bootstrap_interval_matches_the_standard_error():
    counts = [PixelCounts(count, 100 - count, 100 - count) for count in range(1, 100)]
    low, high = metrics.score_pixels(counts).f1_ci95
    error = 1.96 * np.std(np.arange(1, 100) / 100) / np.sqrt(99)
    assert (low, high) == pytest.approx((0.5 - error, 0.5 + error), abs=0.005)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-6, 0), (5000, -2000), (1, -3)])
def test_a_histogram_gives_exact_counts_at_any_scale(scale, shift):
    rng = np.random.default_rng(1)
    truth, valid = rng.random((2, 40, 50)) < [[[0.3]], [[0.9]]]
    score = ((rng.random(truth.shape) + 0.4 * truth) * scale + shift).astype(np.float32)
    histogram = ScoreHistogram.from_scores(score, truth, valid)
    best = metrics.find_best_threshold([histogram])
    for threshold in (best, *histogram.levels[::20], -np.inf):
        assert tuple(histogram.count_outcomes(threshold)) == metrics.count_pixel_outcomes(
            (score > threshold) & valid, truth
        )
    candidates = [
        metrics.count_pixel_outcomes((score > t) & valid, truth).f1
        for t in np.sort(score.ravel())[::10]
    ]
    assert PixelCounts(*histogram.count_outcomes(best)).f1 > max(candidates) - 0.005


def test_the_best_threshold_lies_between_the_classes():
    truth = np.arange(10) < 3
    assert (
        metrics.find_best_threshold([ScoreHistogram.from_scores(np.where(truth, 7.0, 1.0), truth)])
        == 4
    )


def test_the_curve_agrees_with_scikit_learn():
    rng = np.random.default_rng(2)
    truth = rng.random((3, 400)) < 0.3
    score = rng.integers(0, 20, truth.shape) + 6.0 * truth
    curve = metrics.compute_precision_recall_curve(
        list(map(ScoreHistogram.from_scores, score, truth, strict=True))
    )
    precision, recall, _ = sklearn.precision_recall_curve(truth.ravel(), score.ravel())
    assert curve.recall == pytest.approx(recall)
    assert curve.precision[:-1] == pytest.approx(precision[:-1])


def test_object_scores_match_manual_counts():
    truth = ["nochange", "nochange", "nochange", "added", "added", "removed"]
    predicted = ["nochange", "nochange", UNKNOWN, "added", "change", "nochange"]
    scores = metrics.score_objects(metrics.compute_confusion_matrix(truth, predicted))
    assert (scores.object_count, scores.oa) == (6, 0.5)
    assert list(scores.class_accuracy.values()) == [2 / 3, 0, 0.5, None, None]
    assert list(scores.class_iou.values()) == [0.5, 0, 0.5, 0, None]
    assert scores.miou == 0.25
    assert scores.changed_f1 == pytest.approx(2 / 3)  # TP 2, FN 1, and FP 1 for the unknown


def test_objects_agree_with_scikit_learn():
    rng = np.random.default_rng(3)
    truth = rng.choice(LABELS, 300)
    predicted = np.where(rng.random(300) < 0.6, truth, rng.choice([*LABELS, UNKNOWN], 300))
    scores = metrics.score_objects(metrics.compute_confusion_matrix(truth, predicted))
    assert scores.oa == pytest.approx(sklearn.accuracy_score(truth, predicted))
    iou = sklearn.jaccard_score(truth, predicted, labels=LABELS, average=None)
    recall = sklearn.recall_score(truth, predicted, labels=LABELS, average=None)
    assert list(scores.class_iou.values()) == pytest.approx(iou)
    assert list(scores.class_accuracy.values()) == pytest.approx(recall)
    assert scores.miou == pytest.approx(iou.mean())


def test_changed_mcc_matches_scikit_learn_and_is_zero_for_constant_predictions():
    rng = np.random.default_rng(4)
    truth = rng.choice(LABELS, 300)
    predicted = np.where(rng.random(300) < 0.6, truth, rng.choice([*LABELS, UNKNOWN], 300))
    scores = metrics.score_objects(metrics.compute_confusion_matrix(truth, predicted))
    expected = sklearn.matthews_corrcoef(truth != "nochange", np.isin(predicted, LABELS[1:]))
    assert scores.changed_mcc == pytest.approx(expected)
    for label in (*LABELS, UNKNOWN):
        confusion = metrics.compute_confusion_matrix(truth, [label] * len(truth))
        assert metrics.score_objects(confusion).changed_mcc == 0
