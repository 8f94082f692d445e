"""A labeled dataset of simulated streets, in the layout of SHREC 2023's real set."""

import datetime
import io
from collections import Counter
from itertools import compress
from pathlib import Path

import laspy
import numpy as np

from ..errors import PanochangeError
from ..io.atomic import StrPath
from ..io.tables import write_table
from ..labels import SHREC_LABELS
from ..progress import track_progress
from .output import open_simulation_directory, save_image, save_json
from .scene import SimulatedScene, create_rng
from .sensors.scanner import SimulatedScan
from .street import LABEL_WEIGHTS

YEARS = (2016, 2020)
RECORDING_IDS = ("SIMA", "SIMB")
TEST_SHARES = {"80/20": 0.2, "train": 0.0, "test": 1.0}


def simulate(
    output_directory: StrPath,
    scenes: int = 5,
    seed: int = 0,
    *,
    classes: str = "shrec",
    split: str = "80/20",
    width: int = 2048,
    photos: bool = True,
    overwrite: bool = False,
) -> dict[str, int]:
    """Write streets at two dates, with scans, object lists, photos and change masks.

    The scans and the labels of a scene depend only on `seed`, its index and `classes`.

    Args:
        output_directory: A new or empty directory, unless `overwrite` is set.
        scenes: The number of streets.
        seed: Different seeds share no street.
        classes: The label frequencies: "shrec", "equal", or "none" for no change.
        split: "80/20" divides each scene's objects; "train" and "test" fill one list.
        width: The width of the panoramas in pixels.
        photos: Whether to render panoramas and masks.
        overwrite: Whether to replace an earlier simulation in `output_directory`.

    Returns:
        The number of listed objects with each label.
    """
    if scenes < 1:
        raise PanochangeError(f"`scenes` must be at least 1, got {scenes}")
    for name, value, choices in (
        ("classes", classes, LABEL_WEIGHTS),
        ("split", split, TEST_SHARES),
    ):
        if value not in choices:
            raise PanochangeError(f"`{name}` must be one of {', '.join(choices)}; got {value!r}")
    options = {"scenes": scenes, "classes": classes, "split": split, "photos": photos}
    label_counts: Counter[str] = Counter()
    with open_simulation_directory(output_directory, seed, width, options, overwrite) as directory:
        for index in track_progress(range(scenes), "Simulating"):
            scene = SimulatedScene(seed, index, classes)
            label_counts.update(_write_scene(directory, scene, split))
            if photos:
                names = (f"t0/{index}.jpg", f"t1/{index}.jpg", f"mask/{index}.png")
                for name, pixels in zip(names, scene.render_photos(width), strict=True):
                    save_image(directory / "photos" / name, pixels)
    return {label.value: label_counts[label] for label in SHREC_LABELS}


def _write_scene(directory: Path, scene: SimulatedScene, split: str) -> list[str]:
    """Write the scans, the poses and the object lists of `scene`, and return the labels."""
    scans, poses = [scene.simulate_scan(0), scene.simulate_scan(1)], {}
    for date_index, acquisition in enumerate(scene.acquisitions):
        name = f"{YEARS[date_index]}/{scene.index}_{RECORDING_IDS[date_index]}.laz"
        _write_scan(directory / name, scene, scans[date_index], date_index)
        poses[f"t{date_index}"] = {
            "at": scene.transform_to_map(acquisition.pose.position, date_index).round(4).tolist(),
            "heading_deg": round((acquisition.pose.heading_deg + scene.bearing_deg) % 360, 4),
        }
    save_json(directory / "poses" / f"{scene.index}.json", poses)

    objects = scene.list_observable_objects(scans)
    rows = [
        (f"Point #{index}", *scene.transform_to_map(marker, 0).round(3).tolist(), label)
        for index, (marker, label) in enumerate(objects)
    ]
    ranks = create_rng(scene.seed, scene.index, "split").permutation(len(rows))
    is_test = ranks < round(TEST_SHARES[split] * len(rows))
    list_name = f"{YEARS[0]}-{YEARS[1]}/{scene.index}_{'_'.join(RECORDING_IDS)}.csv"
    for split_name, is_selected in (("train", ~is_test), ("test", is_test)):
        if is_selected.any():
            path = directory / f"labeled_point_lists_{split_name}" / list_name
            header = ("name", "x", "y", "z", "classification")
            write_table(path, header, compress(rows, is_selected))
    return [label for _, label in objects]


def _write_scan(path: Path, scene: SimulatedScene, scan: SimulatedScan, date_index: int) -> None:
    header = laspy.LasHeader(point_format=2, version="1.2")
    header.scales, header.offsets = np.full(3, 0.001), scene.acquisitions[0].origin.round()
    header.creation_date = datetime.date(YEARS[date_index], 6, 1)
    las = laspy.LasData(header)
    las.x, las.y, las.z = scene.transform_to_map(scan.xyz, date_index).T
    las.red, las.green, las.blue = scan.rgb.T * np.uint16(257)
    las.intensity = scan.intensity
    buffer = io.BytesIO()  # lazrs discards the OSError of a failed file write
    las.write(buffer, do_compress=True)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(buffer.getvalue())
    positions = scene.transform_to_map(scan.trajectory, date_index)
    rows = np.column_stack([positions, scan.timestamps_s]).round(3).tolist()
    write_table(path.with_suffix(".trajectory.csv"), ("x", "y", "z", "time"), rows)
