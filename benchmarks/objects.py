"""Speed, memory and accuracy of `panochange classify`.

python -m benchmarks.objects           speed and memory
python -m benchmarks.objects real      edited objects in real scans
python -m benchmarks.objects ROOT      a simulated set: with reduced inputs, and without lists
"""

import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import laspy
import numpy as np

from panochange import classify, read_cloud
from panochange.clouds.cloud import Cloud
from panochange.clouds.grid import HeightGrid
from panochange.clouds.ground import GroundModel
from panochange.datasets.shrec import read_scenes
from panochange.io.tables import write_table
from panochange.labels import ObjectLabel
from panochange.metrics import compute_confusion_matrix, score_objects
from panochange.objects.classify import predict_object_labels
from panochange.objects.lists import read_objects
from panochange.objects.methods import load_object_method
from panochange.objects.scene import IndexedScene
from panochange.simulation.dataset import simulate

from .real_cases import AMSTERDAM_SPLITS, SPLITS, generate_cases
from .timing import (
    PANOCHANGE_COMMAND,
    get_data_directory,
    measure_process,
    measure_seconds,
    print_row,
)

MATCH_DISTANCE_M = 1.0


def report_throughput(name: str, scene: IndexedScene, positions: np.ndarray) -> None:
    method = load_object_method()
    time_s = measure_seconds(lambda: predict_object_labels(scene, positions, method), repeats=1)
    print_row(f"`geometric`, {name}", f"{len(positions) / time_s:.0f} objects a second")


def report_speed() -> None:
    directory = get_data_directory() / "clouds/amsterdam-street"
    clouds = [read_cloud(directory / f"pass{n}.laz") for n in (1, 2)]
    footprints = [footprint for split in AMSTERDAM_SPLITS.values() for footprint in split]
    positions = [(f.x, f.y, clouds[0].xyz[f.contains(clouds[0].xyz), 2].min()) for f in footprints]
    report_throughput("Amsterdam", IndexedScene(*clouds), np.array(positions))

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        simulate(directory / "set", 1, seed=77, classes="equal", split="test", photos=False)
        files = read_scenes(directory / "set")[0]
        clouds, xyz = [read_cloud(files.t0), read_cloud(files.t1)], read_objects(files.test).xyz
        report_throughput("a simulated street", IndexedScene(*clouds), xyz)
        time_s = measure_seconds(lambda: classify(*clouds), repeats=1, warm_up=False)
        print_row("`classify` without a list, a simulated street", f"{time_s:.1f} s")

        shifts_m = 200.0 * np.array([(x, y, 0) for x in range(5) for y in range(2)])[:, None]
        tiled_paths = [directory / name for name in ("t0.las", "t1.las", "objects.csv")]
        for path, cloud in zip(tiled_paths, clouds, strict=False):
            write_shifted_copies(path, cloud, shifts_m)
        write_table(tiled_paths[2], "xyz", (xyz + shifts_m).reshape(-1, 3).tolist())
        for count, (t0, t1, objects) in ((1, (files.t0, files.t1, files.test)), (10, tiled_paths)):
            options = "--objects", objects, "--out", directory / f"{count}.csv"
            time_s, peak_mb = measure_process(*PANOCHANGE_COMMAND, "classify", t0, t1, *options)
            size = f"{count * sum(map(len, clouds)) / 1e6:.0f} M points, {count * len(xyz)} objects"
            print_row(f"`panochange classify`, {size}", f"{time_s:.1f} s, {peak_mb:.0f} MB")


def write_shifted_copies(output_path: Path, cloud: Cloud, shifts_m: np.ndarray) -> None:
    header = laspy.LasHeader(point_format=2)
    header.offsets, header.scales = cloud.xyz[0].round(), np.full(3, 0.001)
    las = laspy.LasData(header)
    las.xyz = (cloud.xyz + shifts_m).reshape(-1, 3)
    las.red, las.green, las.blue = np.tile(cloud.rgb.T, len(shifts_m))
    las.write(output_path)


def report_real_accuracy() -> None:
    methods = {name: load_object_method(name) for name in ("geometric", "plain")}
    for split in SPLITS:
        results = defaultdict(list)
        for case in generate_cases(get_data_directory(), split):
            scene = IndexedScene(*case.clouds)
            for name, method in methods.items():
                [(label, _)] = predict_object_labels(scene, case.position[None], method)
                results[name].append(label == case.label)
                if name == "geometric" and label != case.label:
                    suffix = ", subsampled and shifted" * case.is_degraded
                    print(f"{case.name}, {case.edit}{suffix}: {label}", file=sys.stderr)
        for name, is_correct in results.items():
            print_row(f"`{name}`, real cases, {split}", f"{sum(is_correct)} of {len(is_correct)}")


def remove_ground(cloud: Cloud) -> Cloud:
    ground = GroundModel(HeightGrid(cloud.xyz, 0.25, 1), cloud.xyz)
    return cloud.subset(ground.compute_height_above(cloud.xyz) > 0.2)


def report_simulated_accuracy(root: str) -> None:
    ablations = {
        "as scanned": lambda cloud: cloud,
        "no sensor positions or intensity": lambda c: replace(c, scanner=None, intensity=None),
        "nor color or ground": lambda cloud: remove_ground(Cloud(cloud.xyz)),
    }
    label_pairs, counts = defaultdict(list), Counter()
    for files in read_scenes(root):
        clouds, objects = [read_cloud(files.t0), read_cloud(files.t1)], read_objects(files.test)
        for name, ablate in ablations.items():
            cloud0, cloud1 = map(ablate, clouds)
            for expected, row in zip(
                objects.labels, classify(cloud0, cloud1, objects), strict=True
            ):
                if cloud0.rgb is None and expected == ObjectLabel.COLOR_CHANGE:
                    expected = ObjectLabel.NOCHANGE
                label_pairs[name].append((expected, row.classification))

        rows = classify(*clouds)
        counts["rows"] += len(rows)
        for (x, y, _), label in zip(objects.xyz, objects.labels, strict=True):
            near = {r.classification for r in rows if np.hypot(r.x - x, r.y - y) < MATCH_DISTANCE_M}
            if label != ObjectLabel.NOCHANGE:
                counts.update(changed=1, found=bool(near), correct=label in near)
    for name, pairs in label_pairs.items():
        scores = score_objects(compute_confusion_matrix(*zip(*pairs, strict=True)))
        min_iou = min(iou for iou in scores.class_iou.values() if iou is not None)
        summary = f"OA {scores.oa:.3f}, mIoU {scores.miou:.3f}, lowest IoU {min_iou:.3f}"
        print_row(f"`geometric`, {len(pairs)} objects, {name}", summary)
    summary = "{found} of {changed} found, {correct} with their label; {rows} rows".format(**counts)
    print_row("Changed objects, without a list", summary)


if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            report_speed()
        case ["real"]:
            report_real_accuracy()
        case [root]:
            report_simulated_accuracy(root)
