"""The 2015 method on TSUNAMI, by layer and by stage: `python -m benchmarks.cnn_grid`."""

from collections import defaultdict

import numpy as np

from panochange import Detector
from panochange.datasets.image_pairs import read_image_pairs
from panochange.images import cnn_grid
from panochange.metrics import ScoreHistogram, compute_ratios, find_best_threshold

from .timing import get_data_directory

LAYERS = ("pool1", "pool2", "pool3", "pool4", "pool5")
STAGES = ("Grid distance", "+ superpixels", "+ sky and ground")


def compute_out_of_fold_f1(histograms: list[ScoreHistogram], folds: list[int]) -> float:
    """Return the mean F1 of the pairs, each at the best threshold of the other folds."""
    samples = list(zip(histograms, folds, strict=True))
    thresholds = {
        test_fold: find_best_threshold([item for item, fold in samples if fold != test_fold])
        for test_fold in set(folds)
    }
    counts = [histogram.count_outcomes(thresholds[fold]) for histogram, fold in samples]
    return float(np.mean([compute_ratios(count).f1 for count in counts]))


def main() -> None:
    labeled_pairs = read_image_pairs(get_data_directory() / "pcd")
    detector = Detector("cnn-grid", layer="pool1")
    networks = {layer: cnn_grid.load_network(layer=layer) for layer in LAYERS}
    histograms = defaultdict(list)
    for files in labeled_pairs:
        pair = detector.align_pairs([(files.t0, files.t1)], [None])[0].pair
        images, wraps = (pair.rgb0, pair.warped_rgb1), pair.camera.wraps
        ground_truth = files.read_ground_truth().changed
        segmentations = [cnn_grid.superpixels(rgb, wraps) for rgb in images]
        classes = pair.compute_class_probabilities(ground_truth.shape[1])
        is_kept = ~cnn_grid.sky_and_ground(*classes)
        for layer, network in networks.items():
            features = (cnn_grid.grid_features(network, rgb, wraps) for rgb in images)
            distance = cnn_grid.grid_distance(*features, ground_truth.shape)
            segmented = cnn_grid.superpixel_maximum(distance, *segmentations)
            scores = distance, segmented, segmented * is_kept
            for stage, score in zip(STAGES, scores, strict=True):
                histogram = ScoreHistogram.from_scores(score, ground_truth, pair.valid)
                histograms[stage, layer].append(histogram)

    folds = [files.fold for files in labeled_pairs]
    rows = {
        stage: [compute_out_of_fold_f1(histograms[stage, layer], folds) for layer in LAYERS]
        for stage in STAGES
    }
    rows["Best threshold"] = [
        find_best_threshold(histograms[STAGES[-1], layer]) for layer in LAYERS
    ]
    print("| |", *(f"{layer} |" for layer in LAYERS))
    for name, values in rows.items():
        print(f"| {name} |", *(f"{value:.3f} |" for value in values))


if __name__ == "__main__":
    main()
