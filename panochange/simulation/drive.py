"""Two drives along one simulated street, as directories of geotagged panoramas."""

import math
from dataclasses import replace
from datetime import datetime, timedelta
from functools import lru_cache

import numpy as np
from numpy.random import Generator
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from pyproj import Geod

from ..datasets.drives import TruePose, write_drive_ground_truth
from ..errors import PanochangeError
from ..geometry.pose import Pose
from ..io.atomic import StrPath
from ..io.tables import write_table
from ..progress import track_progress
from .output import open_simulation_directory, save_image
from .scene import create_rng
from .sensors.camera import render_change_mask, render_panorama, render_sky
from .sensors.lighting import Lighting
from .sensors.scanner import SPEED_M_S
from .street import BLOCK_LENGTH_M, SceneObject, Street
from .true_changes import list_true_changes

DRIVE_NAMES = ("before", "after")
START_TIMES = (datetime(2016, 6, 1, 10, 30), datetime(2020, 9, 15, 14, 0))
ORIGIN_DEG = (4.48, 51.92)  # longitude and latitude
CAMERA_HEIGHT_M = 2.4
FRAME_SPACING_M = 5.0
MAX_APART_M = 20.0
VISIBLE_BLOCKS = 3  # on each side of the camera's block
# Standard deviations, per axis. All frames of one drive share a GPS bias.
GPS_BIAS_M, GPS_NOISE_M, COMPASS_NOISE_DEG = 1.5, 1.0, 2.0
_HEADING_JITTER_DEG = 3.0
_POSITION_JITTER_M = (0.15, 0.3)  # across and along the street
_PAIRED_LANE_M = 1.2  # the first drive's distance from the center line, with `apart_m`


def simulate_drive(
    output_directory: StrPath,
    frames: int = 8,
    seed: int = 0,
    *,
    width: int = 1024,
    apart_m: float | None = None,
    opposite: bool = False,
    changes: bool = True,
    overwrite: bool = False,
) -> None:
    """Write two drives, before/ and after/, and the ground truth of their changes and poses.

    By default the frames are about 5 m apart. The second drive is in the other lane, and its
    frames fall between those of the first.

    Args:
        output_directory: A new or empty directory, unless `overwrite` is set.
        frames: The number of panoramas in each drive.
        seed: Different seeds give different streets.
        width: The width of the panoramas in pixels.
        apart_m: If given, each frame has a partner at exactly this distance, from 0 to 20 m, and
            every other frame is at least twice as far away.
        opposite: Whether the second drive goes in the opposite direction.
        changes: If false, only the lighting, the leaves and the viewpoints differ.
        overwrite: Whether to replace an earlier simulation in `output_directory`.
    """
    if frames < 1:
        raise PanochangeError(f"`frames` must be at least 1, got {frames}")
    if apart_m is not None and not 0 <= apart_m <= MAX_APART_M:
        raise PanochangeError(f"`apart_m` must be from 0 to {MAX_APART_M:g}, got {apart_m}")
    options = {"frames": frames, "apart_m": apart_m, "opposite": opposite, "changes": changes}
    with open_simulation_directory(output_directory, seed, width, options, overwrite) as directory:
        rng = create_rng(seed, 0, "drive")
        street = replace(Street.sample(rng), changed_building_share=0.15)
        bearing_deg, gps_bias_m = rng.uniform(0, 360), rng.normal(0, GPS_BIAS_M, (2, 2))
        lightings = [Lighting.sample(rng), Lighting.sample(rng)]
        skies = [render_sky(rng, lighting) for lighting in lightings]
        positions = _plan_positions(rng, street, frames, apart_m, opposite)
        blocks = BlockCache(street, "shrec" if changes else "none")

        poses: list[list[TruePose]] = [[], []]
        changed_shares = []
        for index in track_progress(range(frames), "Simulating"):
            objects = blocks.get_objects_near(positions[0, index, 1])
            for date_index, route in enumerate(positions):
                is_reversed = opposite and date_index == 1
                heading_deg = 180 * is_reversed + rng.normal(0, _HEADING_JITTER_DEG)
                pose = Pose.from_angles(route[index], heading_deg)
                lighting, sky = lightings[date_index], skies[date_index]
                panorama = render_panorama(
                    objects, date_index, street.grade, pose, lighting, sky, width
                )
                stem = f"PANO_{frames - index if is_reversed else index + 1:04d}"
                gps_xy = route[index, :2] + gps_bias_m[date_index] + rng.normal(0, GPS_NOISE_M, 2)
                true_pose = TruePose(
                    f"{DRIVE_NAMES[date_index]}/{stem}.jpg",
                    _convert_to_degrees(route[index, :2], bearing_deg),
                    _convert_to_degrees(gps_xy, bearing_deg),
                    (heading_deg + bearing_deg) % 360,
                    route[index, 2],
                )
                poses[date_index].append(true_pose)
                compass_deg = heading_deg + rng.normal(0, COMPASS_NOISE_DEG) + bearing_deg
                distance_m = abs(route[index, 1] - route[-1 if is_reversed else 0, 1])
                timestamp = START_TIMES[date_index] + timedelta(seconds=distance_m / SPEED_M_S)
                exif = _build_exif(true_pose.gps_deg, compass_deg, timestamp)
                save_image(directory / true_pose.file, panorama.rgb, exif=exif)
                if date_index == 0:
                    mask = render_change_mask(objects, street.grade, pose, panorama)
                    save_image(directory / "truth" / f"{stem}.png", mask)
                    changed_shares.append(round(float(mask.mean()), 5))

        partners = [np.linalg.norm(positions[1] - xyz, axis=1).argmin() for xyz in positions[0]]
        rows = [
            (pose.file, poses[1][partner].file, share)
            for pose, partner, share in zip(poses[0], partners, changed_shares, strict=True)
        ]
        write_table(directory / "truth.csv", (*DRIVE_NAMES, "changed_share"), rows)
        true_changes = list_true_changes(
            blocks.get_block,
            street.grade,
            positions,
            lambda xy: _convert_to_degrees(xy, bearing_deg),
        )
        write_drive_ground_truth(directory, true_changes, poses[0] + poses[1])


class BlockCache:
    """The objects along an endless street, of which only recently used blocks stay in memory.

    Args:
        street: The street.
        classes: A key of LABEL_WEIGHTS.
    """

    def __init__(self, street: Street, classes: str) -> None:
        self._street, self._classes = street, classes
        self._build_block = lru_cache(4 * VISIBLE_BLOCKS)(street.build_block)

    def get_block(self, index: int, furnished: bool = True) -> list[SceneObject]:
        """Return the objects of one block, as `Street.build_block` does."""
        return self._build_block(index, self._classes, furnished)

    def get_objects_near(self, y_m: float) -> list[SceneObject]:
        """Return the objects to render from a camera at `y_m`."""
        center_index, objects = round(y_m / BLOCK_LENGTH_M), []
        for offset in range(-VISIBLE_BLOCKS, VISIBLE_BLOCKS + 1):
            objects += self.get_block(center_index + offset, furnished=abs(offset) <= 1)
        for direction in (-1, 1):
            end_y_m = (center_index + direction * (VISIBLE_BLOCKS + 0.5)) * BLOCK_LENGTH_M
            objects.append(self._street.build_end_row(end_y_m, direction))
        return objects


def _plan_positions(
    rng: Generator, street: Street, frame_count: int, apart_m: float | None, opposite: bool
) -> np.ndarray:
    """Return both drives' camera positions (2, frame_count, 3), in ascending order of Y."""
    if apart_m is None:
        spacing_m, lane_x = FRAME_SPACING_M, street.lane_m / 2
        starts = np.array([(lane_x, 0), (-lane_x, rng.uniform(0.25, 0.75) * spacing_m)])
        jitter_m = rng.normal(0, _POSITION_JITTER_M, (2, frame_count, 2))
    else:
        spacing_m, lane_x = max(10.0, 3 * apart_m), _PAIRED_LANE_M
        across_m = min(apart_m, 2 * lane_x) if opposite else min(apart_m / 4, lane_x)
        starts = np.array([(lane_x, 0), (lane_x - across_m, math.sqrt(apart_m**2 - across_m**2))])
        jitter_m = np.zeros((2, frame_count, 2))
    xy = starts[:, None] + np.outer(np.arange(frame_count), (0, spacing_m)) + jitter_m
    return np.dstack([xy, CAMERA_HEIGHT_M + street.grade * xy[..., 1]])


def _convert_to_degrees(xy: np.ndarray, bearing_deg: float) -> tuple[float, float]:
    """Return the longitude and latitude of a (2,) position in a street along `bearing_deg`."""
    azimuth_deg = bearing_deg + math.degrees(math.atan2(*xy))
    return Geod(ellps="WGS84").fwd(*ORIGIN_DEG, azimuth_deg, math.hypot(*xy))[:2]


def _build_exif(gps_deg: tuple[float, float], heading_deg: float, time: datetime) -> Image.Exif:
    longitude, latitude = gps_deg
    exif = Image.Exif()
    exif[Base.Software] = "panochange simulate"
    exif[IFD.Exif] = {Base.DateTimeOriginal: f"{time:%Y:%m:%d %H:%M:%S}"}
    exif[IFD.GPSInfo] = {
        GPS.GPSVersionID: bytes([2, 3, 0, 0]),
        GPS.GPSLatitudeRef: "N" if latitude >= 0 else "S",
        GPS.GPSLatitude: _convert_to_sexagesimal(latitude),
        GPS.GPSLongitudeRef: "E" if longitude >= 0 else "W",
        GPS.GPSLongitude: _convert_to_sexagesimal(longitude),
        GPS.GPSImgDirectionRef: "T",
        GPS.GPSImgDirection: round(heading_deg, 1) % 360,
    }
    return exif


def _convert_to_sexagesimal(degrees: float) -> tuple[float, float, float]:
    minutes, seconds = divmod(round(abs(degrees) * 3600, 4), 60)
    return *divmod(minutes, 60), round(seconds, 4)
