"""Located changes from photos: `python -m benchmarks.located_changes [PART ...]`.

The parts are simulated, real and speed; by default all of them run.
"""

import argparse
import csv
import math
import shutil
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from panochange import Detector
from panochange.evaluation.located_changes import (
    LocatedScores,
    MatchOutcome,
    score_located_changes,
)
from panochange.geometry.geodesy import convert_to_local, transform_to_wgs84
from panochange.geometry.pose import Pose
from panochange.images.settings import Settings
from panochange.io.tables import write_table
from panochange.results.located_changes import LocatedChange
from panochange.simulation.drive import simulate_drive
from panochange.survey.options import Sources
from panochange.survey.run import survey
from tests.helpers.drives import draw_box

from .timing import get_data_directory, print_row

TEST_SEEDS = (1, 2)  # the thresholds were tuned on seeds 0, 100 and 101
FRAME_COUNT = 20
BOX_SIZE_M = 1.2
CRS = "EPSG:32610"


class RealDrive(NamedTuple):
    """An unchanged drive, and a (3,) position in `CRS` on its sidewalk's surface."""

    name: str
    paths: list[Path]
    poses: list[Pose]
    box_position: np.ndarray


def measure_simulated(directory: Path, settings: Settings) -> None:
    """Score simulated drives. Those of odd seeds go in opposite directions."""
    matches = []
    for seed in TEST_SEEDS:
        drive = _prepare_simulated_drive(directory, seed)
        sources = Sources(drive / "before", drive / "after")
        summary = survey(sources, directory / f"survey-{seed}", settings, overwrite=True)
        matches += score_located_changes(drive, summary.changes).matches
    scores = LocatedScores(matches)
    count = scores.count_outcomes(MatchOutcome.TRUE_POSITIVE, MatchOutcome.FALSE_NEGATIVE)
    print_row(
        f"{len(TEST_SEEDS)} simulated streets, {count} lasting changes",
        f"precision {scores.precision or 0:.2f}, recall {scores.recall or 0:.2f}, "
        f"{scores.duplicate_share or 0:.1%} duplicates, "
        f"median position error {scores.median_position_error_m or math.nan:.2f} m, "
        f"{scores.kind_accuracy or 0:.0%} with the correct kind",
    )


def measure_real(directory: Path, settings: Settings) -> None:
    """Survey the even frames of real drives against the odd ones, without and with a box."""
    for drive in (_load_pandaset(), _load_amsterdam()):
        length_m = math.dist(drive.poses[0].position, drive.poses[-1].position)
        lasting = _survey_alternate_frames(directory / drive.name, drive, settings, has_box=False)
        print_row(
            f"`{drive.name}`, unchanged, {length_m:.0f} m",
            f"{len(lasting)} lasting changes, {50 * len(lasting) / length_m:.1f} per 50 m",
        )
        lasting = _survey_alternate_frames(directory / f"{drive.name}-box", drive, settings, True)
        [origin] = transform_to_wgs84(drive.box_position[None, :2], CRS).tolist()
        degrees = np.array([(c.longitude, c.latitude) for c in lasting]).reshape(-1, 2)
        errors_m = np.sort(np.linalg.norm(convert_to_local(degrees, tuple(origin)), axis=1))
        print_row(
            f"`{drive.name}` with a {BOX_SIZE_M} m box in the later pass",
            f"{(errors_m < 3).sum()} records within 3 m of it, {(errors_m >= 3).sum()} elsewhere; "
            f"the nearest is {errors_m.min(initial=math.inf):.2f} m off",
        )


def measure_speed(directory: Path, settings: Settings) -> None:
    """Time a whole survey against the bare detector, and against ten times the frames."""
    drive, detector = _prepare_simulated_drive(directory, TEST_SEEDS[0]), Detector(**vars(settings))
    with (drive / "truth.csv").open(newline="", encoding="utf-8") as file:
        pairs = [(drive / row["before"], drive / row["after"]) for row in csv.DictReader(file)]
    detector(*pairs[0])
    start_s = time.process_time()
    for pair in pairs[:8]:
        detector(*pair)
    detector_s = (time.process_time() - start_s) / 8
    print_row("The bare detector", f"{detector_s:.2f} CPU seconds per pair")
    for copy_count in (1, 10):
        root = directory / f"speed-{copy_count}"
        shutil.rmtree(root, ignore_errors=True)
        sources = _repeat_drive(drive, root, copy_count)
        start_s = time.process_time()
        rows = survey(sources, root / "survey", settings).rows
        survey_s = (time.process_time() - start_s) / len(rows)
        print_row(
            f"A survey of {len(rows)} pairs, with loading the model",
            f"{survey_s:.2f} CPU seconds per pair, {survey_s / detector_s:.2f} times that",
        )


def _prepare_simulated_drive(directory: Path, seed: int) -> Path:
    if not (drive := directory / f"drive-{seed}").exists():
        simulate_drive(drive, FRAME_COUNT, seed, opposite=seed % 2 == 1)
    return drive


def _repeat_drive(drive: Path, root: Path, copy_count: int, frame_count: int = 10) -> Sources:
    """Repeat the frames at one end of a simulated drive along parallel streets."""
    with (drive / "true_poses.csv").open(newline="", encoding="utf-8") as file:
        poses = list(csv.DictReader(file))
    for date in ("before", "after"):
        (root / date).mkdir(parents=True)
        date_poses, rows = [pose for pose in poses if pose["file"].startswith(date)], []
        for copy in range(copy_count):
            for index, pose in enumerate(date_poses[:frame_count]):
                name = f"{copy}-{index}.jpg"
                shutil.copyfile(drive / pose["file"], root / date / name)
                latitude = float(pose["gps_latitude"]) + copy * 0.001
                rows.append((name, pose["gps_longitude"], latitude, pose["heading_deg"]))
        write_table(root / f"{date}.csv", ("file", "longitude", "latitude", "heading"), rows)
    return Sources(root / "before.csv", root / "after.csv")


def _load_pandaset() -> RealDrive:
    root = get_data_directory() / "pandaset"
    with (root / "panoramas.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    poses = [Pose.from_angles([row[key] for key in "xyz"], float(row["heading"])) for row in rows]
    box_position = poses[20].position + poses[20].rotate_to_world(np.array([4.5, 0, -1.8]))
    return RealDrive(
        "pandaset", [root / "panoramas" / r["file"] for r in rows], poses, box_position
    )


def _load_amsterdam() -> RealDrive:
    """The frames have no positions. They are about 5 m apart, 30 degrees right of the center."""
    paths = sorted((get_data_directory() / "amsterdam-sequence").glob("*.jpg"))
    start = np.array([500_000.0, 4_000_000, 0])
    poses = [Pose.from_angles(start + np.array([0, 5 * i, 2.2]), -30) for i in range(len(paths))]
    return RealDrive("amsterdam-sequence", paths, poses, start + np.array([3, 10, 0]))


def _survey_alternate_frames(
    root: Path, drive: RealDrive, settings: Settings, has_box: bool
) -> list[LocatedChange]:
    """Return the changes that are not transient."""
    for date_index, date in enumerate(("before", "after")):
        (root / date).mkdir(parents=True, exist_ok=True)
        rows = []
        for path, pose in list(zip(drive.paths, drive.poses, strict=True))[date_index::2]:
            rgb = np.array(Image.open(path))
            if has_box and date_index:
                is_covered = rgb.any(axis=2, keepdims=True)  # black is where no camera looks
                rgb = draw_box(rgb, pose, drive.box_position, BOX_SIZE_M) * is_covered
            Image.fromarray(rgb).save(root / date / path.name, quality=92)
            rows.append((path.name, *pose.position[:2].tolist(), pose.heading_deg % 360))
        write_table(root / f"{date}.csv", ("file", "x", "y", "heading"), rows, overwrite=True)
    sources = Sources(root / "before.csv", root / "after.csv", crs=CRS)
    changes = survey(sources, root / "survey", settings, overwrite=True).changes
    return [change for change in changes if not change.transient]


PARTS = {"simulated": measure_simulated, "real": measure_real, "speed": measure_speed}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    parser.add_argument("--method", default="accurate")
    parser.add_argument("--cache", type=Path, help="Keep the drives and the surveys here.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        for part in arguments.parts or PARTS:
            PARTS[part](arguments.cache or Path(temporary_directory), Settings(arguments.method))
