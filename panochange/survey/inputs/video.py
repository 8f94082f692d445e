"""Sampling a video's frames into JPEG files, by distance along a GPX track or by time."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from ...errors import PanochangeError
from ...geometry.geodesy import convert_to_ecef
from ...io.atomic import write_file_atomically
from ...progress import track_progress
from .dates import format_timestamp, parse_timestamp
from .frames import DriveFrame, GpsFix
from .gpx import Track, select_spaced_points

if TYPE_CHECKING:
    import av

logger = logging.getLogger(__name__)

_JPEG_QUALITY = 92
_DIGEST_BYTES = 1 << 20  # from each end of the file
_MIN_CREATION_TIME_S = 1e9  # the year 2001; earlier values come from a clock that was never set
_DURATION_TOLERANCE_S, _DURATION_TOLERANCE_SHARE = 2.0, 0.02


@dataclass(frozen=True, eq=False)
class Video:
    """The frame times of a video file.

    Attributes:
        path: The file.
        timestamps: (N,) increasing presentation timestamps, in the stream's time base.
        times_s: (N,) the same in seconds from the first frame.
        creation_time_s: The Unix time in the metadata, if there is one.
    """

    path: Path
    timestamps: np.ndarray
    times_s: np.ndarray
    creation_time_s: float | None


def probe_video(path: Path) -> Video:
    """Read a video's metadata and frame times, without decoding it."""
    with _open_video(path) as (container, stream):
        packets = container.demux(stream)
        timestamps = np.unique([p.pts for p in packets if p.pts is not None and not p.is_discard])
        metadata = stream.metadata | container.metadata
        if not len(timestamps):
            raise PanochangeError(f"{path}: has no frames with timestamps; convert it to MP4")
        times_s = (timestamps - timestamps[0]) * float(stream.time_base)
    # Apple's tag has a time zone, and is not rewritten on export.
    keys = ("com.apple.quicktime.creationdate", "creation_time")
    creation_times_s = (parse_timestamp(metadata.get(key, "")) or 0 for key in keys)
    creation_time_s = next((t for t in creation_times_s if t > _MIN_CREATION_TIME_S), None)
    return Video(path, timestamps, times_s, creation_time_s)


def sample_by_distance(
    video: Video, track: Track, spacing_m: float, offset_s: float, offset_parameter: str
) -> dict[int, GpsFix]:
    """Return the fixes, by frame index, of frames that are `spacing_m` apart along a track.

    See `Track.check_coverage` for the other arguments.
    """
    times_s = video.times_s + _find_start_time(video, track, offset_s) + offset_s
    track.check_coverage(video.path, times_s, offset_s, offset_parameter)
    points_m = convert_to_ecef(track.interpolate_positions(times_s))
    indices = select_spaced_points(points_m, spacing_m)
    return dict(zip(indices, track.compute_fixes(times_s[indices]), strict=True))


def sample_by_time(video: Video, interval_s: float) -> dict[int, GpsFix]:
    """Return fixes without positions, by frame index, of frames that are `interval_s` apart."""
    date = format_timestamp(video.creation_time_s)[:10] if video.creation_time_s else None
    fix = GpsFix(date=date, missing_reason="has no GPX track")
    return dict.fromkeys(select_spaced_points(video.times_s[:, None], interval_s), fix)


def extract_frames(
    video: Video, name: str, fixes: dict[int, GpsFix], cache_directory: Path
) -> list[DriveFrame]:
    """Write frames as upright JPEG files, unless an earlier run did.

    Args:
        video: The video.
        name: The video's name in the drive. A frame is named `name`/INDEX.jpg.
        fixes: The fix of each frame to extract, by frame index.
        cache_directory: Where a subdirectory for this video's frames is created.
    """
    directory = cache_directory.absolute() / f"frames-{_compute_video_digest(video.path)}"
    paths = {index: directory / f"{index:06d}.jpg" for index in fixes}
    pending = {video.timestamps[i]: path for i, path in paths.items() if not path.exists()}
    if pending:
        decoded = _decode_frames(video.path, set(pending))
        for timestamp, image in track_progress(decoded, f"Decoding {name}", len(pending)):
            with write_file_atomically(pending.pop(timestamp), overwrite=True) as temporary_path:
                image.save(temporary_path, quality=_JPEG_QUALITY)
    failed = set(pending.values())
    error = "cannot be decoded; copy the video again"
    return [
        DriveFrame(
            str(path), f"{name}/{path.name}", fixes[i], f"{path}: {error}" if path in failed else ""
        )
        for i, path in paths.items()
    ]


@contextmanager
def _open_video(path: Path) -> Iterator[tuple[Any, Any]]:
    """Yield the container and its main video stream."""
    import av

    try:
        # FFmpeg would interpret a relative name with a colon as a URL.
        with av.open(path.absolute()) as container:
            stream = container.streams.best("video")
            if stream is None:
                raise PanochangeError(f"{path}: has no video stream; name a video")
            yield container, stream
    except av.FFmpegError as error:
        raise PanochangeError(
            f"{path}: is not a readable video ({error.strerror}); copy or export it again"
        ) from error


def _find_start_time(video: Video, track: Track, offset_s: float) -> float:
    """Return the Unix time of the first frame, before the user's clock offset is added."""
    track_start_s, track_end_s = track.times_s[[0, -1]].tolist()
    duration_s = video.times_s[-1]
    cause = "has no creation time"
    if video.creation_time_s is not None:
        overlap_s = max(
            min(start_s + duration_s, track_end_s) - max(start_s, track_start_s)
            for start_s in (video.creation_time_s, video.creation_time_s + offset_s)
        )
        tolerance_s = max(_DURATION_TOLERANCE_S, _DURATION_TOLERANCE_SHARE * duration_s)
        # The creation time may be that of an export, or of the recording's end, or local time.
        if (
            overlap_s > duration_s / 2
            or abs(track_end_s - track_start_s - duration_s) > tolerance_s
        ):
            return video.creation_time_s
        cause = "has a creation time that does not fit the track, but the same duration"
    logger.info("%s: %s; it is assumed to start with %s", video.path, cause, track.path.name)
    return track_start_s


def _decode_frames(path: Path, timestamps: set[int]) -> Iterator[tuple[int, Image.Image]]:
    """Yield the frames with these timestamps. Corrupt frames are omitted."""
    import av

    last_timestamp = max(timestamps)
    with _open_video(path) as (container, stream):
        stream.cctx.thread_type = "AUTO"
        if (first_timestamp := int(min(timestamps))) > (stream.start_time or 0):
            container.seek(first_timestamp, stream=stream)
        for packet in container.demux(stream):
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                continue
            for frame in frames:
                if frame.pts in timestamps and not frame.is_corrupt:
                    timestamps.remove(frame.pts)
                    yield frame.pts, _convert_frame(frame, stream)
                if frame.pts is not None and frame.pts >= last_timestamp:
                    return


def _convert_frame(frame: av.VideoFrame, stream: Any) -> Image.Image:
    """Return a frame with square pixels, rotated as a player shows it."""
    spherical = frame.side_data.get("SPHERICAL")
    # AVSphericalMapping starts with the projection, of which 0 is equirectangular.
    if spherical is not None and not any(bytes(spherical)[:4]):
        width, height = frame.width, frame.width // 2
    else:
        width, height = round(frame.width * (stream.sample_aspect_ratio or 1)), frame.height
    return frame.to_image(width=width, height=height).rotate(frame.rotation, expand=True)


def _compute_video_digest(path: Path) -> str:
    """Identify a video by its size and both ends, which hold its index and metadata."""
    size = path.stat().st_size
    with path.open("rb") as file:
        content = file.read(_DIGEST_BYTES)
        file.seek(max(0, size - _DIGEST_BYTES))
        return hashlib.sha256(b"%d" % size + content + file.read()).hexdigest()[:12]
