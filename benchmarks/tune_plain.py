"""Searches for the settings of the object method `plain` that maximize mIoU.

panochange simulate tuning --scenes 42 --seed 2 --classes equal --split train --no-photos
python -m benchmarks.tune_plain tuning
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from panochange import read_cloud
from panochange.datasets.shrec import read_scenes
from panochange.metrics import compute_confusion_matrix, score_objects
from panochange.objects.baselines import DistanceBaseline
from panochange.objects.lists import read_objects
from panochange.objects.scene import IndexedScene

CYLINDER_GRID = {
    "match_distance_m": (0.08, 0.12, 0.15, 0.2, 0.3),
    "radius_m": (0.25, 0.35, 0.5, 0.7, 1.0),
    "min_height_m": (0.05, 0.15, 0.3),
    "max_height_m": (2.0, 3.0, 4.0, 8.0),
}
THRESHOLD_GRID = {
    "presence_threshold": np.linspace(0.5, 0.99, 50).round(2).tolist(),
    "shape_threshold": np.linspace(0.01, 0.4, 40).round(2).tolist(),
    "color_threshold": range(30, 130, 2),
}

type ScoredBaseline = tuple[float, DistanceBaseline]


def run_coordinate_ascent(
    initial: DistanceBaseline, grid: dict, objective: Callable[[DistanceBaseline], ScoredBaseline]
) -> ScoredBaseline:
    """Optimize one setting of `grid` at a time, until convergence."""
    best, previous = objective(initial), None
    while best != previous:
        previous = best
        for name, values in grid.items():
            candidates = [objective(replace(best[1], **{name: value})) for value in values]
            best = max(best, *candidates, key=lambda scored: scored[0])
    return best


def main(root: str) -> None:
    objects, ground_truth = [], []
    for files in read_scenes(root):
        scene = IndexedScene(read_cloud(files.t0), read_cloud(files.t1))
        object_list = read_objects(files.train)
        for position in object_list.xyz:
            crops = (c.subset(scene.crop(e, position, 1.0)) for e, c in enumerate(scene.clouds))
            objects.append((IndexedScene(*crops), position))
        ground_truth += object_list.labels

    @cache
    def tune_thresholds(initial: DistanceBaseline) -> ScoredBaseline:
        statistics = [initial.measure_cylinder(scene, position) for scene, position in objects]

        def score_baseline(baseline: DistanceBaseline) -> ScoredBaseline:
            predicted = list(map(baseline.assign_label, statistics))
            return score_objects(compute_confusion_matrix(ground_truth, predicted)).miou, baseline

        return run_coordinate_ascent(initial, THRESHOLD_GRID, score_baseline)

    defaults = {name: getattr(DistanceBaseline, name) for name in THRESHOLD_GRID}
    miou, best = run_coordinate_ascent(
        DistanceBaseline(), CYLINDER_GRID, lambda b: tune_thresholds(replace(b, **defaults))
    )
    print(f"{best}: mIoU {miou:.3f} on {len(ground_truth)} objects")


if __name__ == "__main__":
    main(sys.argv[1])
