"""Tiny geotagged drives and cheap custom methods for survey tests."""

import csv
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from pyproj import Geod

from panochange.geometry.camera import Camera

CHEAP = ("--method", "tests.helpers.drives:compute_difference", "--no-align")
GATED = ("--method", "tests.helpers.drives:compute_gated_difference", "--no-align")
HOME = (13.4, 52.5)


def compute_difference(rgb0, rgb1):
    return cv2.absdiff(rgb0, rgb1).max(axis=2) / np.float32(200)


def compute_gated_difference(rgb0, rgb1):
    """Log each call in $CALLS. While $CALLS.gate exists, a process blocks in its fourth call."""
    log = Path(os.environ["CALLS"])
    with log.open("a") as file:
        file.write(f"{os.getpid()}\n")
    while log.with_suffix(".gate").exists() and read_call_log(log).count(os.getpid()) > 3:
        time.sleep(0.02)
    return compute_difference(rgb0, rgb1)


def raise_on_change(rgb0, rgb1):
    if compute_difference(rgb0, rgb1).max() > 0.5:
        raise RuntimeError("simulated failure")
    return compute_difference(rgb0, rgb1)


def read_call_log(log):
    return [int(line) for line in log.read_text().split()] if log.exists() else []


def create_panorama(seed, changed=False):
    """Return a random panorama that wraps. The change is 90 degrees right of its center."""
    rng = np.random.default_rng(seed)
    rgb = np.full((128, 256, 3), 90, np.uint8)
    for x, y, width, height in rng.integers((0, 0, 4, 4), (256, 120, 30, 24), (200, 4)):
        rgb[y : y + height, np.arange(x, x + width) % 256] = rng.integers(20, 140, 3)
    if changed:
        rgb[50:74, 180:204] = 255
    return rgb


def draw_box(rgb, pose, base_position, size_m):
    """Return a full panorama with an axis-aligned, shaded cube that stands at `base_position`."""
    rays = pose.rotate_to_world(Camera().compute_rays(rgb.shape)) + 1e-9
    low = np.float32(base_position - pose.position - np.array([size_m / 2, size_m / 2, 0]))
    planes = np.stack([low / rays, (low + size_m) / rays])
    entries = planes.min(axis=0)
    is_hit = (entries.max(axis=2) > 0) & (entries.max(axis=2) < planes.max(axis=0).min(axis=2))
    shades = np.array([0.6, 0.8, 1.0])[entries[is_hit].argmax(axis=1)]
    rgb = rgb.copy()
    rgb[is_hit] = np.outer(shades, (200, 150, 90))
    return rgb


def offset_position(east_m, north_m=0.0, origin=HOME):
    azimuth, distance = np.degrees(np.arctan2(east_m, north_m)), np.hypot(east_m, north_m)
    return Geod(ellps="WGS84").fwd(*origin, azimuth, distance)[:2]


def save_frame(path, rgb, position=None, heading=None, date=None, gps=()):
    exif, tags = Image.Exif(), {}
    if position:
        for tag, value, letters in zip(
            ("Longitude", "Latitude"), position, ("EW", "NS"), strict=True
        ):
            minutes, seconds = divmod(abs(value) * 3600, 60)
            tags[GPS[f"GPS{tag}"]] = (*divmod(minutes, 60), round(seconds, 5))
            tags[GPS[f"GPS{tag}Ref"]] = letters[value < 0]
    if heading is not None:
        tags[GPS.GPSImgDirection] = float(heading)
    if tags:
        exif[IFD.GPSInfo] = {k: v for k, v in (tags | dict(gps)).items() if v is not None}
    if date:
        exif[IFD.Exif] = {Base.DateTimeOriginal: date}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rgb).save(path, exif=exif, quality=90)


def write_drives(directory, count=4, changed=(1,), origin=HOME, tagged=True):
    """Write before/a0.jpg... and after/b0.jpg..., 20 m apart along a street, 2 m across it."""
    for n in range(count):
        for name, north_m, differs in (("before/a", 0, False), ("after/b", 2, n in changed)):
            position = offset_position(20 * n, north_m, origin) if tagged else None
            save_frame(
                Path(directory, f"{name}{n}.jpg"), create_panorama(n, differs), position, 80 + n
            )


def read_csv(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_directory(directory):
    """Return a survey's files by path. Archives are decoded, since they hold a timestamp."""
    return {
        file.relative_to(directory): np.load(file)["score"].tobytes()
        if file.suffix == ".npz"
        else file.read_bytes()
        for file in Path(directory).rglob("*")
        if file.is_file() and file.name != ".lock"
    }


def start_process(*arguments, module=None, **options):
    """Start panochange, or another module, as a process that can import these methods."""
    program = ("-m", module) if module else ("-c", "from panochange_cli.main import main; main()")
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    return subprocess.Popen([sys.executable, *program, *arguments], env=environment, **options)


def wait_until(condition, *processes):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline and all(p.poll() is None for p in processes)
        time.sleep(0.05)


@contextmanager
def start_local_cluster(directory):
    """Yield the address of a real scheduler on 127.0.0.1, and its two worker processes."""
    local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    scheduler_file = directory / "scheduler.json"
    with ExitStack() as stack:

        def start_dask(*arguments):
            process = start_process(*arguments, *local, module="dask", stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        scheduler = start_dask("scheduler", "--port", "0", "--scheduler-file", scheduler_file)
        wait_until(
            lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"), scheduler
        )
        address = json.loads(scheduler_file.read_text())["address"]
        single = ("--nthreads", "1", "--no-nanny", "--local-directory", directory)
        yield address, [start_dask("worker", address, *single) for _ in range(2)]
