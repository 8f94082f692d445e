"""Accuracy, time and memory of surveys of point clouds, on PandaSet's even and odd sweeps.

python -m benchmarks.scans unchanged   # false positives, and transient vehicles
python -m benchmarks.scans drift       # the same with every input tile displaced
python -m benchmarks.scans objects     # recall of inserted and deleted objects
python -m benchmarks.scans scale --millions 10 100
python -m benchmarks.scans m3c2        # time and false positives against py4dgeo's M3C2

The per-point classes of PandaSet are the ground truth. All cases but `unchanged` are edited data.
"""

import argparse
import logging
import os
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import laspy
import numpy as np
from scipy.spatial import KDTree

from panochange import classify, compare_clouds, read_cloud
from panochange.clouds.voxel_cloud import split_by_label
from panochange.labels import PointLabel
from panochange.results.located_changes import LocatedChange
from panochange.survey.options import Sources
from panochange.survey.run import survey
from panochange.survey.scans.options import ScanOptions

from .edited_scans import (
    FIXED_CLASSES,
    GROUND_CLASSES,
    NAMES,
    VEHICLE_CLASSES,
    Scan,
    edit_scans,
    read_scans,
)
from .timing import (
    PANOCHANGE_COMMAND,
    measure_process,
    measure_seconds,
    print_row,
)

MAX_DRIFT_M = 0.3
MAX_POSITION_ERROR_M = 0.5


def run_survey(
    scans: list[Scan], arguments: argparse.Namespace, drift_tile_size_m: float | None = None
) -> tuple[list[LocatedChange], list[laspy.LasData]]:
    """Survey the scans; return the changes, and the labeled files of both dates.

    With `drift_tile_size_m`, the later date is cut into files, each displaced at random.
    """
    rng = np.random.default_rng(arguments.seed)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        for name, scan in zip(NAMES, scans, strict=True):
            tile_labels = np.zeros(len(scan.xyz), int)
            if drift_tile_size_m and name == NAMES[1]:
                cells = (scan.xyz[:, :2] // drift_tile_size_m).astype(int)
                tile_labels = np.unique(cells @ (2**32, 1), return_inverse=True)[1]
                shifts = rng.normal(size=(tile_labels.max() + 1, 3))
                shifts /= np.linalg.norm(shifts, axis=1, keepdims=True)
                shifts *= rng.uniform(0, MAX_DRIFT_M, (len(shifts), 1))
                scan = Scan(scan.records, scan.xyz + shifts[tile_labels], scan.trajectory)
            for index, members in enumerate(split_by_label(tile_labels)):
                scan.write(directory / name / f"{index}.las", members)
            if not arguments.no_trajectory:
                scan.write_trajectory(directory / name)
        sources, output = Sources(*(directory / name for name in NAMES)), directory / "survey"
        summary = survey(sources, output, scan_options=ScanOptions(arguments.method))
        assert not summary.problems, summary.problems
        if arguments.keep:
            shutil.copytree(output, arguments.keep, dirs_exist_ok=True)
        return summary.changes, [laspy.read(p) for p in sorted(output.glob("t?-labelled/*.laz"))]


def measure_false_positives(arguments: argparse.Namespace) -> None:
    """Print the false changes between the sweeps, and how many moving vehicles are transient."""
    scans = read_scans()
    tile_size_m = arguments.tile_size if arguments.case == "drift" else None
    changes, files = run_survey(scans, arguments, tile_size_m)
    is_changed = [np.isin(f.change_label, (PointLabel.ADDED, PointLabel.REMOVED)) for f in files]
    is_fixed = [np.isin(file.user_data, FIXED_CLASSES) for file in files]
    fixed = [changed[mask] for changed, mask in zip(is_changed, is_fixed, strict=True)]
    max_share = max(values.mean() for values in fixed if len(values) > 10_000)
    title = f"{tile_size_m:.0f} m tiles drifted" if tile_size_m else "Even against odd"
    labels = np.concatenate([f.change_label[m] for f, m in zip(files, is_fixed, strict=True)])
    print_row(
        f"{title}: fixed points changed",
        f"{np.concatenate(fixed).mean():.2%}; {max_share:.2%} in the worst file of over 10,000; "
        f"{np.mean(labels != PointLabel.NOT_COMPARED):.1%} compared",
    )
    lasting_count = sum(not change.transient for change in changes)
    print_row(f"{title}: changes that are not transient", f"{lasting_count} of {len(changes)}")

    # A change's true class is the most frequent one among the changed points in its extent.
    xyz = np.concatenate([f.xyz[changed] for f, changed in zip(files, is_changed, strict=True)])
    classes = np.concatenate([f.user_data[c] for f, c in zip(files, is_changed, strict=True)])
    tree, vehicle_flags = KDTree(xyz[:, :2]), []
    for change in changes:
        near = np.array(tree.query_ball_point(change.xyz[:2], change.width_m / 2 + 0.4), int)
        near = near[
            abs(xyz[near, 2] - change.xyz[2] - change.height_m / 2) < change.height_m / 2 + 0.4
        ]
        true_class = np.bincount(classes[near], minlength=1).argmax()
        if true_class in VEHICLE_CLASSES:
            vehicle_flags.append(change.transient)
        if not change.transient:
            logging.info("%s: PandaSet class %d", format_change(change), true_class)
    print_row(
        f"{title}: vehicles marked transient", f"{sum(vehicle_flags)} of {len(vehicle_flags)}"
    )


def format_change(change: LocatedChange) -> str:
    """Return a line for the log."""
    return (
        f"{change.kind} {change.class_before}/{change.class_after} at {change.xyz}, "
        f"{change.width_m:.1f} x {change.height_m:.1f} m, confidence {change.confidence:.2f}"
    )


def measure_recall(arguments: argparse.Namespace) -> None:
    """Print how many edited objects have exactly one lasting record of their kind."""
    scans = read_scans()
    edits = edit_scans(scans, np.random.default_rng(arguments.seed))
    changes, _ = run_survey(scans, arguments, arguments.tile_size if arguments.drift else None)
    lasting = [change for change in changes if not change.transient]
    positions = np.reshape([change.xyz[:2] for change in lasting], (-1, 2))
    is_found, is_explained, errors_m = [], np.zeros(len(lasting), bool), []
    for edit in edits:
        distance_m = np.linalg.norm(positions - edit.center, axis=1)
        near = np.flatnonzero(distance_m < edit.radius_m + MAX_POSITION_ERROR_M)
        is_explained[near] = True
        is_found.append(
            len(near) == 1
            and distance_m[near[0]] < MAX_POSITION_ERROR_M
            and lasting[near[0]].kind == edit.kind
        )
        if is_found[-1]:
            errors_m.append(distance_m[near[0]])
        else:
            close = [c for c in changes if np.linalg.norm(c.xyz[:2] - edit.center) < 2]
            logging.info("Missed %s: %s", edit, list(map(format_change, close)))
    for title, selection in (
        ("all", [True] * len(edits)),
        ("inserted boxes", [not edit.is_real for edit in edits]),
        ("deleted real objects", [edit.is_real for edit in edits]),
        ("on tile borders", [edit.is_on_border for edit in edits]),
    ):
        found = np.array(is_found)[selection]
        print_row(f"One record within 0.5 m: {title}", f"{found.sum()} of {len(found)}")
    print_row("Median position error", f"{np.median(errors_m):.2f} m")
    print_row("Other changes that are not transient", str((~is_explained).sum()))


def measure_scaling(arguments: argparse.Namespace) -> None:
    """Print the time and peak memory of the command on a district of copies of the street."""
    scans = read_scans()
    for millions in arguments.millions:
        copy_count = max(1, round(millions * 1e6 / len(scans[0].xyz)))
        # A multiple of the tile size, so that each copy is the same work.
        shifts = [(160 * (index % 8), 160 * (index // 8), 0) for index in range(copy_count)]
        with tempfile.TemporaryDirectory() as temporary_directory:
            paths = [Path(temporary_directory, name) for name in (*NAMES, "survey")]
            for path, scan in zip(paths, scans, strict=False):
                for index, shift in enumerate(shifts):
                    copy = Scan(scan.records, scan.xyz + shift, scan.trajectory + shift)
                    copy.write(path / f"{index}.laz")
                    copy.write_trajectory(path / str(index))
            start_cpu_s = sum(os.times()[2:4])  # of child processes; 0 on Windows
            seconds, peak_mb = measure_process(
                *PANOCHANGE_COMMAND, "survey", *paths[:2], "--out", paths[2]
            )
            cpu_s = sum(os.times()[2:4]) - start_cpu_s
        count = copy_count * len(scans[0].xyz) / 1e6
        print_row(
            f"`survey`, {count:.1f} M points per date",
            f"{seconds:.0f} s, {cpu_s / count:.1f} CPU seconds per M points; {peak_mb:.0f} MB",
        )


def compare_with_m3c2(arguments: argparse.Namespace) -> None:
    """Print the time of each method, and its false positives at the recall of `range`.

    M3C2 runs in both directions on every point, or on every `--stride`-th with its time scaled.
    The positives are the points of the edited objects, and the negatives the other fixed points.
    """
    with chdir(tempfile.gettempdir()):  # py4dgeo creates a log file in the working directory
        import py4dgeo
    logging.disable(logging.INFO)
    scans = read_scans()
    edit_scans(scans, np.random.default_rng(arguments.seed))
    with tempfile.TemporaryDirectory() as directory:
        for name, scan in zip(NAMES, scans, strict=True):
            scan.write(Path(directory, f"{name}.las"))
            scan.write_trajectory(Path(directory, name))
        clouds = [read_cloud(Path(directory, f"{name}.las")) for name in NAMES]
    classes = np.concatenate([scan.classes[:: arguments.stride] for scan in scans])
    is_positive = classes == 0
    is_negative = np.isin(classes, (5, *GROUND_CLASSES, 41))
    results, epochs, distances = [], [], []

    def build_epochs() -> None:
        epochs.extend(py4dgeo.Epoch(cloud.xyz) for cloud in clouds)
        for epoch in epochs:
            epoch.build_kdtree()

    def run_m3c2() -> None:
        for first, second in (epochs, epochs[::-1]):
            distances.append(
                py4dgeo.M3C2(
                    epochs=(first, second),
                    corepoints=np.ascontiguousarray(first.cloud[:: arguments.stride]),
                    normal_radii=(0.5,),
                    cyl_radius=0.25,
                    max_distance=2.0,
                ).run()[0]
            )

    range_s = measure_seconds(lambda: results.append(compare_clouds(*clouds)), 1, False)
    classify_s = measure_seconds(lambda: classify(*clouds), 1, False)
    m3c2_s = measure_seconds(build_epochs, 1, False)
    m3c2_s += arguments.stride * measure_seconds(run_m3c2, 1, False)
    for name, seconds in (("range", range_s), ("classify", classify_s)):
        print_row(
            f"`{name}` against M3C2, PandaSet",
            f"{seconds:.1f} s against {m3c2_s:.1f} s: {m3c2_s / seconds:.1f}x",
        )
    is_changed = np.concatenate([each.changed[:: arguments.stride] for each in results[0].labels])
    labels = np.concatenate([each.label[:: arguments.stride] for each in results[0].labels])
    recall = is_changed[is_positive].mean()
    print_row(
        "`range`: recall, false positives, compared",
        f"{recall:.1%}, {is_changed[is_negative].mean():.2%}, "
        f"{np.mean(labels[is_negative] != PointLabel.NOT_COMPARED):.1%}",
    )
    # An empty cylinder gives NaN. M3C2 is scored with the better of its two interpretations.
    rates = []
    for empty_score in (0, 1e9):
        scores = np.nan_to_num(abs(np.concatenate(distances)), nan=empty_score)
        threshold = np.quantile(scores[is_positive], 1 - recall)
        rates.append((scores[is_negative] >= threshold).mean())
    is_compared = np.isfinite(np.concatenate(distances))[is_negative]
    print_row(
        "M3C2: false positives at that recall, compared",
        f"{min(rates):.2%}, {is_compared.mean():.1%}",
    )


def main() -> None:
    cases = {
        "unchanged": measure_false_positives,
        "drift": measure_false_positives,
        "objects": measure_recall,
        "scale": measure_scaling,
        "m3c2": compare_with_m3c2,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", choices=cases)
    parser.add_argument("--method", default="range", choices=("range", "c2c"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tile-size", type=float, default=25, help="of the drifted files, in m")
    parser.add_argument("--drift", action="store_true", help="objects: also drift the files")
    parser.add_argument("--no-trajectory", action="store_true", help="omit the sensor positions")
    parser.add_argument("--millions", type=float, nargs="+", default=(10, 100), help="per date")
    parser.add_argument("--stride", type=int, default=1, help="m3c2: of the core points")
    parser.add_argument("--keep", type=Path, help="copy the survey to this directory")
    parser.add_argument("--verbose", action="store_true", help="list each error")
    arguments = parser.parse_args()
    logging.basicConfig(level="INFO" if arguments.verbose else "WARNING", format="%(message)s")
    cases[arguments.case](arguments)


if __name__ == "__main__":
    main()
