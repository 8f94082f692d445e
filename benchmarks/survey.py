"""Whole surveys: `python -m benchmarks.survey [PART [METHOD]]`.

The parts are speed (the default), scale, false-change and cluster.
"""

import itertools
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import panochange
from panochange.images.settings import Settings
from panochange.io.tables import write_table
from panochange.simulation.drive import simulate_drive
from panochange.survey.options import Sources
from panochange.survey.run import survey
from tests.helpers.drives import (
    CHEAP,
    read_directory,
    save_frame,
    start_local_cluster,
    start_process,
    wait_until,
)

from .timing import (
    PANOCHANGE_COMMAND,
    get_data_directory,
    measure_process,
    measure_seconds,
    print_row,
)


def measure_speed(directory: Path, method: str = "fast") -> None:
    """Pairs per second beside those of a warm detector. Loading the model is left out of both."""
    detector = panochange.Detector(method)
    tsunami = get_data_directory() / "pcd" / "TSUNAMI"
    small = [(path, tsunami / "t1" / path.name) for path in sorted((tsunami / "t0").iterdir())]
    panorama = Image.open(next((get_data_directory() / "panoramas").glob("*.jpg")))
    Image.fromarray(np.roll(panorama, 700, axis=1)).save(directory / "rotated.jpg", quality=90)
    large = [
        (
            shutil.copy(panorama.filename, directory / f"a{n}.jpg"),
            shutil.copy(directory / "rotated.jpg", directory / f"b{n}.jpg"),
        )
        for n in range(6)
    ]
    loading_s = measure_seconds(lambda: panochange.Detector(method), warm_up=False)

    def measure_rates(pairs: list, size: str) -> None:
        write_table(directory / f"{size}.csv", ("before", "after"), pairs)
        sources = Sources(pairs=directory / f"{size}.csv")
        photos = [(detector.read(t0), detector.read(t1)) for t0, t1 in pairs]
        detector(*photos[0])
        decoded, from_files, survey_rate = (
            len(pairs) / (measure_seconds(work, 1, warm_up=False) - start_s)
            for work, start_s in (
                (lambda: all(detector(*pair) for pair in photos), 0),
                (lambda: all(detector(*pair) for pair in pairs), 0),
                (lambda: survey(sources, directory / size, Settings(method)), loading_s),
            )
        )
        print_row(
            f"Survey of {len(pairs)} listed {size} pairs, {method}",
            f"{survey_rate:.2f} pairs/s: "
            f"{survey_rate / from_files:.0%} of the bare detector's on files, "
            f"{survey_rate / decoded:.0%} on decoded images",
        )

    measure_rates(small[: 60 if method == "fast" else 20], "1024x224")
    measure_rates(large, "8000x4000")


def measure_scale(directory: Path, method: str = CHEAP[1]) -> None:
    """Memory and rechecking, by default with a method that is a plain difference."""
    rng, peaks_mb = np.random.default_rng(0), []
    for count in (100, 1000):
        for n in range(count):
            rgb = cv2.resize(rng.integers(20, 200, (14, 64, 3), np.uint8), (1024, 224))
            for drive in ("before", "after"):
                save_frame(
                    directory / f"{count}/{drive}/{n}.jpg", rgb, (13 + n * 3e-4, 52), n % 360
                )
                rgb[90:130, n : n + 40] = 255
        root = directory / str(count)
        command = (
            *PANOCHANGE_COMMAND,
            "survey",
            root / "before",
            root / "after",
            "--out",
            root / "out",
        )
        peaks_mb.append(measure_process(*command, "--method", method)[1])
    print_row("Peak memory, 100 and 1,000 pairs", "{:.0f} and {:.0f} MB".format(*peaks_mb))
    recheck_s, _ = measure_process(*command, "--method", method)
    print_row("Recheck of 1,000 finished pairs", f"{recheck_s:.1f} s")


def measure_false_change(
    directory: Path, method: str = "accurate", cache_directory: str = ""
) -> None:
    """What is reported on simulated streets where only the light and the viewpoint differ.

    Rendering takes longer than comparing, so the streets can be kept in `cache_directory`.
    """
    for apart_m, direction in itertools.product((0, 2, 5, 10), ("same", "opposite")):
        name, listed = f"{apart_m}-{direction}", []
        options = {"apart_m": apart_m, "opposite": direction == "opposite", "changes": False}
        for seed in range(3):
            drive = Path(cache_directory or directory, f"{name}-{seed}").absolute()
            if not drive.exists():
                simulate_drive(drive, 1, seed, **options)
            listed.append([next(drive.glob(f"{date}/*")) for date in ("before", "after")])
        write_table(directory / f"{name}.csv", ("before", "after"), listed)
        rows = survey(
            Sources(pairs=directory / f"{name}.csv"), directory / name, Settings(method)
        ).rows
        shares = [row["changed_share"] for row in rows if row["changed_share"] is not None]
        statistics = f"mean {np.mean(shares):.2%}, max {max(shares):.2%}; " if shares else ""
        statuses = Counter(row["status"] for row in rows)
        print_row(
            f"False change, {apart_m} m apart, {direction} direction, {method}",
            statistics + ", ".join(f"{count} {status}" for status, count in statuses.items()),
        )


def measure_cluster(directory: Path, method: str = "fast") -> None:
    """A simulated drive on two workers, one of which is killed, beside the same on one machine."""
    simulate_drive(directory / "drive", 10, width=512)
    command = ("survey", directory / "drive/before", directory / "drive/after", "--method", method)
    measure_process(*PANOCHANGE_COMMAND, *command, "--out", directory / "local")
    with start_local_cluster(directory) as (address, workers):
        output_directory = directory / "cluster"
        run = start_process(
            *command, "--out", output_directory, "--scheduler", address, stdout=subprocess.DEVNULL
        )
        wait_until(lambda: len(list(output_directory.glob("*/*/pair.json"))) >= 3, run)
        workers[0].kill()
        run.wait()
    local, shared = read_directory(directory / "local"), read_directory(output_directory)
    equal = sum(shared.get(name) == content for name, content in local.items())
    print_row(
        "Cluster with a killed worker, 10 pairs",
        f"{equal} of {len(local)} files equal, {len(shared.keys() - local.keys())} more",
    )


if __name__ == "__main__":
    part, *arguments = sys.argv[1:] or ["speed"]
    parts = {
        "speed": measure_speed,
        "scale": measure_scale,
        "false-change": measure_false_change,
        "cluster": measure_cluster,
    }
    with tempfile.TemporaryDirectory() as temporary_directory:
        parts[part](Path(temporary_directory), *arguments)
