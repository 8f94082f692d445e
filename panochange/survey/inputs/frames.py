"""The frames of a drive, and their poses."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...geometry.geodesy import Origin, convert_to_local
from ...geometry.pose import Pose

MANIFEST = "survey.json"  # marks a survey's output directory, which is never searched for inputs


class GpsFix(NamedTuple):
    """Where, when and in which orientation an image was taken. Unknown values are None.

    Attributes:
        longitude: WGS 84 degrees.
        latitude: WGS 84 degrees.
        heading_deg: The bearing of the image's center, clockwise from `north`.
        date: YYYY-MM-DD, or the text as typed if it is ambiguous.
        north: "true" or "magnetic".
        missing_reason: Why there is no position, or "".
        height_m: The camera's altitude. Its datum may differ between drives.
        pitch_deg: Positive upward.
        roll_deg: Positive where the camera's right side is lower.
        time_s: Unix time. A clock without a time zone is read as UTC.
        is_heading_assumed: Whether the heading is a track's direction of travel, which omits the
            angle at which the camera is mounted.
        camera_height_m: The camera's height above the ground.
    """

    longitude: float | None = None
    latitude: float | None = None
    heading_deg: float | None = None
    date: str | None = None
    north: str = "true"
    missing_reason: str = ""
    height_m: float | None = None
    pitch_deg: float | None = None
    roll_deg: float | None = None
    time_s: float | None = None
    is_heading_assumed: bool = False
    camera_height_m: float | None = None


class DriveFrame(NamedTuple):
    """One image of a drive.

    Attributes:
        path: The absolute path, as text, which is several times as fast as `Path`.
        name: The path relative to the drive's directory, with forward slashes.
        fix: The position and orientation.
        error: Why the file is missing or unreadable, or "".
        index: The position in the drive's route order.
        intrinsics: A pinhole camera's fx, fy, cx and cy, in pixels of the full-size file.
    """

    path: str
    name: str
    fix: GpsFix = GpsFix()
    error: str = ""
    index: int = 0  # type: ignore[assignment]
    intrinsics: tuple[float, float, float, float] | None = None

    @property
    def directory_name(self) -> str:
        """The subdirectory, which usually identifies a rig's camera or a recording."""
        return self.name.rpartition("/")[0]


def validate_position(
    longitude: float, latitude: float, absent_reason: str
) -> tuple[float | None, float | None, str]:
    """Return a fix's longitude, latitude and `missing_reason`, which is `absent_reason` for NaN."""
    if math.isnan(longitude + latitude):
        return None, None, absent_reason
    if longitude == latitude == 0:
        return None, None, "its position is 0, 0, which a GPS receiver writes when it has no fix"
    if abs(latitude) > 90 or not -180 <= longitude <= 360:
        return None, None, f"latitude {latitude:g}, longitude {longitude:g} is not on the Earth"
    return longitude - 360 if longitude > 180 else longitude, latitude, ""


def get_coordinates(frames: Sequence[DriveFrame]) -> np.ndarray:
    """Return the frames' longitudes and latitudes (N, 2), with NaN where they are unknown."""
    return np.array([frame.fix[:2] for frame in frames], float).reshape(-1, 2)


def compute_pose(frame: DriveFrame, origin: Origin) -> Pose | None:
    """Return a frame's pose in meters east, north and up of `origin`, or None without a position.

    An unknown angle or height is 0.
    """
    fix = frame.fix
    if fix.latitude is None:
        return None
    [(east_m, north_m)] = convert_to_local(get_coordinates([frame]), origin)
    angles_deg = (angle or 0.0 for angle in (fix.heading_deg, fix.pitch_deg, fix.roll_deg))
    return Pose.from_angles((east_m, north_m, fix.height_m or 0.0), *angles_deg)
