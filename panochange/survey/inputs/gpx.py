"""GPX tracks, and the positions that they give to times."""

import logging
import math
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path

import numpy as np

from ...errors import PanochangeError
from ...geometry.geodesy import compute_azimuths, convert_to_ecef
from ...io.tables import read_table_text
from .dates import format_timestamp
from .frames import DriveFrame, GpsFix, validate_position

logger = logging.getLogger(__name__)

GPX_SUFFIX = ".gpx"
_MAX_EXTRAPOLATION_S = 1.0  # EXIF and MP4 times are whole seconds
# An interval between track points is a gap if it exceeds all three limits.
_MIN_GAP_S, _MIN_GAP_FACTOR, _MIN_GAP_M = 10.0, 5, 20.0
_COURSE_BASELINE_M = 4.0  # before and after each position
_MIN_COURSE_STEP_M = 3.0  # smaller movements may be GPS noise
_SPACING_TOLERANCE = 0.02  # for rounded coordinates


@dataclass(frozen=True, eq=False)
class Track:
    """The timed points of a GPX file.

    Attributes:
        path: The file.
        times_s: (N,) strictly increasing Unix times.
        degrees: (N, 2) longitudes, unwrapped at the antimeridian, and latitudes.
        heights_m: (N,) elevations, or NaN.
    """

    path: Path
    times_s: np.ndarray
    degrees: np.ndarray
    heights_m: np.ndarray

    def interpolate_positions(self, times_s: np.ndarray) -> np.ndarray:
        """Return the coordinates (N, 2) at times (N,); NaN outside the track and in its gaps."""
        intervals_s = np.diff(self.times_s)
        steps_m = np.linalg.norm(np.diff(convert_to_ecef(self.degrees), axis=0), axis=1)
        is_gap = intervals_s > max(_MIN_GAP_S, _MIN_GAP_FACTOR * np.median(intervals_s))
        is_gap = np.r_[True, is_gap & (steps_m > _MIN_GAP_M), True]
        following = np.searchsorted(self.times_s, times_s)
        neighbors = np.clip([following - 1, following], 0, len(self.times_s) - 1)
        is_near_point = (
            np.abs(self.times_s[neighbors] - times_s).min(axis=0) <= _MAX_EXTRAPOLATION_S
        )
        degrees = _interpolate_rows(times_s, self.times_s, self.degrees)
        degrees[is_gap[following] & ~is_near_point] = np.nan
        return degrees

    def compute_courses(self, times_s: np.ndarray) -> np.ndarray:
        """Return the direction of travel (N,) in degrees at times (N,); NaN if nothing moves."""
        points_m = convert_to_ecef(self.degrees)
        indices = select_spaced_points(points_m, _MIN_COURSE_STEP_M)
        if len(indices) < 2:
            return np.full(len(times_s), np.nan)
        steps_m = np.linalg.norm(np.diff(points_m[indices], axis=0), axis=1)
        odometer_m = np.r_[0, steps_m.cumsum()]
        distances_m = np.interp(times_s, self.times_s[indices], odometer_m)
        start, end = (
            _interpolate_rows(distances_m + offset_m, odometer_m, self.degrees[indices])
            for offset_m in (-_COURSE_BASELINE_M, _COURSE_BASELINE_M)
        )
        return compute_azimuths(start, end) % 360

    def compute_fixes(self, times_s: np.ndarray) -> list[GpsFix]:
        """Return a fix, whose heading is the direction of travel, for each time (N,)."""
        degrees = self.interpolate_positions(times_s)
        degrees[:, 0] = (degrees[:, 0] + 180) % 360 - 180
        values = np.c_[
            self.compute_courses(times_s), np.interp(times_s, self.times_s, self.heights_m)
        ]
        fixes = []
        for time_s, (x, y), (course_deg, height_m) in zip(
            times_s.tolist(), degrees.tolist(), values.tolist(), strict=True
        ):
            longitude, latitude, reason = validate_position(
                x, y, f"its time is outside {self.path.name}, or in a gap of it"
            )
            fix = GpsFix(date=format_timestamp(time_s)[:10], missing_reason=reason, time_s=time_s)
            if not reason:
                fix = fix._replace(
                    longitude=longitude,
                    latitude=latitude,
                    heading_deg=None if np.isnan(course_deg) else course_deg,
                    height_m=None if np.isnan(height_m) else height_m,
                    is_heading_assumed=True,
                )
            fixes.append(fix)
        return fixes

    def check_coverage(
        self, source: Path, times_s: np.ndarray, offset_s: float, offset_parameter: str
    ) -> None:
        """Refuse camera times that the track does not cover, and warn if it covers only a part.

        Args:
            source: The video or the directory, for messages.
            times_s: (N,) times, which include `offset_s`.
            offset_s: The user's clock offset.
            offset_parameter: The name of the parameter that sets it.
        """
        covered_share = np.isfinite(self.interpolate_positions(times_s)[:, 0]).mean()
        if covered_share > 0.9:
            return
        camera_range, track_range = (
            f"{format_timestamp(times.min())} to {format_timestamp(times.max())}"
            for times in (times_s, self.times_s)
        )
        message = (
            f"{source}: {self.path.name} ({track_range} UTC) covers {covered_share:.0%} of the "
            f"camera's times ({camera_range}); if its clock or time zone differs, set "
            f"`{offset_parameter}`: {offset_s + self.times_s[0] - times_s.min():.0f} seconds "
            "would align their starts"
        )
        if not covered_share:
            raise PanochangeError(message)
        logger.warning("%s", message)


def read_track(path: Path) -> Track:
    """Read the timed points of all tracks in a GPX file."""
    import gpxpy

    try:
        points = [
            (
                point.time.replace(tzinfo=point.time.tzinfo or UTC).timestamp(),
                point.longitude,
                point.latitude,
                point.elevation,
            )
            for point in gpxpy.parse(read_table_text(path)).walk(only_points=True)
            if point.time
            and point.type_of_gpx_fix != "none"
            and not validate_position(point.longitude, point.latitude, "is NaN")[2]
        ]
    except (gpxpy.gpx.GPXException, ValueError) as error:
        raise PanochangeError(f"{path}: is not valid GPX ({error}); export it again") from error
    values = np.array(points, float).reshape(-1, 4)
    times_s, indices = np.unique(values[:, 0], return_index=True)
    if len(times_s) < 2:
        raise PanochangeError(
            f"{path}: has fewer than two track points with a time; export the recorded track"
        )
    longitudes, latitudes, heights_m = values[indices, 1:].T
    return Track(path, times_s, np.c_[np.unwrap(longitudes, period=360), latitudes], heights_m)


def locate_photos(
    source: Path, frames: list[DriveFrame], track: Track, offset_s: float, offset_parameter: str
) -> list[DriveFrame]:
    """Give photos the track's positions at their EXIF times. They keep their own orientation.

    See `Track.check_coverage` for the arguments.
    """
    timed = [frame for frame in frames if frame.fix.time_s is not None]
    if not timed:
        raise PanochangeError(
            f"{source}: no image has a DateTimeOriginal in its EXIF, which {track.path.name} "
            "needs; give a table of positions, or set `by_sequence`"
        )
    times_s = np.array([frame.fix.time_s for frame in timed]) + offset_s
    track.check_coverage(source, times_s, offset_s, offset_parameter)
    logger.info(
        "%s: the first photo is %.0f s after the start of %s; `%s` corrects the camera's clock",
        source,
        times_s.min() - track.times_s[0],
        track.path.name,
        offset_parameter,
    )
    untimed_fix = GpsFix(missing_reason="has no DateTimeOriginal in its EXIF")
    located = [frame._replace(fix=untimed_fix) for frame in frames if frame.fix.time_s is None]
    for frame, fix in zip(timed, track.compute_fixes(times_s), strict=True):
        exif = frame.fix
        fix = fix._replace(date=exif.date, pitch_deg=exif.pitch_deg, roll_deg=exif.roll_deg)
        if exif.heading_deg:  # cameras without a compass write 0
            fix = fix._replace(
                heading_deg=exif.heading_deg, north=exif.north, is_heading_assumed=False
            )
        located.append(frame._replace(fix=fix))
    return located


def select_spaced_points(points: np.ndarray, spacing: float) -> list[int]:
    """Return the indices of the points (N, D) that are `spacing` from the one selected before.

    The distance is a straight line, so GPS noise at a stop does not accumulate. NaN is skipped.
    """
    indices: list[int] = []
    previous = None
    for index, point in enumerate(points.tolist()):
        if not math.isnan(point[0]) and (
            previous is None or math.dist(point, previous) >= spacing * (1 - _SPACING_TOLERANCE)
        ):
            indices.append(index)
            previous = point
    return indices


def _interpolate_rows(x: np.ndarray, known_x: np.ndarray, known_rows: np.ndarray) -> np.ndarray:
    return np.column_stack([np.interp(x, known_x, column) for column in known_rows.T])
