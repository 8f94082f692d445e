"""Reading one drive: its frames, with fixes from EXIF, a table, sidecar files or a GPX track."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np

from ...errors import PanochangeError
from ...geometry.geodesy import convert_to_ecef
from ...io.tables import WORKBOOK_SUFFIXES
from ...progress import track_progress
from ..options import Sources
from .coordinates import SWAPPED
from .exif import read_exif
from .files import VIDEO_SUFFIXES, ImageResolver, find_files, get_natural_sort_key
from .frames import DriveFrame, GpsFix, get_coordinates
from .gpx import GPX_SUFFIX, locate_photos, read_track
from .headings import remove_placeholder_headings
from .json_records import JSON_SUFFIXES, find_sidecar, read_sidecar
from .position_table import PositionRow, parse_records, read_positions
from .video import extract_frames, probe_video, sample_by_distance, sample_by_time

logger = logging.getLogger(__name__)

type Side = Literal["before", "after"]

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *JSON_SUFFIXES, *WORKBOOK_SUFFIXES, GPX_SUFFIX)
# The tables that are used without being named, in order of preference.
_DISCOVERED_SUFFIXES = ((".csv", ".geojson"), (GPX_SUFFIX,), (".tsv", ".json", *WORKBOOK_SUFFIXES))
_MAX_EXIF_DISTANCE_M = 1000


def get_drive_root(source: Path) -> Path:
    """Return a drive's directory or video file. 2019.csv belongs to 2019/, if that exists."""
    if not source.exists():
        raise PanochangeError(
            f"{source}: does not exist; name a directory of images, its table, or a video"
        )
    if source.is_dir() or source.suffix.lower() in VIDEO_SUFFIXES:
        return source
    if source.suffix.lower() not in _TABLE_SUFFIXES:
        raise PanochangeError(
            f"{source}: is not a directory, a table of positions or a video; "
            "for one pair, use `panochange detect`"
        )
    if source.with_suffix("").is_dir():
        return source.with_suffix("")
    video = _find_sibling(source, VIDEO_SUFFIXES) if source.suffix.lower() == GPX_SUFFIX else None
    return video or source.parent


def read_drive(
    sources: Sources,
    side: Side = "before",
    excluded_directories: Iterable[Path] = (),
    cache_directory: Path | None = None,
) -> list[DriveFrame]:
    """Return a drive's frames in route order. Those without a position hold the reason.

    Args:
        sources: The survey's inputs.
        side: Which of the two drives to read.
        excluded_directories: Subdirectories that are not searched.
        cache_directory: Where the frames of videos are written.
    """
    source: Path = getattr(sources, side)
    root = get_drive_root(source)
    table_path = getattr(sources, f"{side}_table") or (None if root == source else source)
    frames, videos = find_files(root, excluded_directories) if root.is_dir() else ([], [root])
    is_track = table_path is not None and table_path.suffix.lower() == GPX_SUFFIX
    if videos and not frames:
        frames = _read_videos(sources, side, root, videos, table_path, cache_directory)
    elif table_path and not is_track:
        frames = _apply_table(sources, side, root, frames, table_path)
    elif not frames:
        raise PanochangeError(f"{source}: holds no images; name the directory of one drive")
    else:
        frames = [read_exif(frame) for frame in track_progress(frames, "Reading positions")]
        if table_path:
            frames = _apply_table(sources, side, root, frames, table_path)
        else:
            frames = _apply_discovered_positions(sources, side, root, frames)
    frames = remove_placeholder_headings(_sort_frames(frames, by_time=not sources.by_sequence))
    if offset_deg := getattr(sources, f"{side}_heading_offset_deg"):
        frames = [_add_heading_offset(frame, offset_deg) for frame in frames]
    return [
        DriveFrame(f.path, f.name, f.fix, f.error, n, f.intrinsics) for n, f in enumerate(frames)
    ]


def _requires_positions(sources: Sources) -> bool:
    return not (sources.pairs or sources.by_name or sources.by_sequence)


def _sort_frames(frames: list[DriveFrame], by_time: bool) -> list[DriveFrame]:
    """Sort by name, and within each directory by time if `by_time` and all positions have one."""
    frames = sorted(frames, key=get_natural_sort_key)
    if by_time and all(f.fix.time_s is not None for f in frames if f.fix.latitude is not None):
        ranks = {frame.directory_name: index for index, frame in enumerate(frames)}
        frames.sort(key=lambda frame: (ranks[frame.directory_name], frame.fix.time_s or np.inf))
    return frames


def _add_heading_offset(frame: DriveFrame, offset_deg: float) -> DriveFrame:
    if frame.fix.heading_deg is None:
        return frame
    heading_deg = (frame.fix.heading_deg + offset_deg) % 360
    return frame._replace(fix=frame.fix._replace(heading_deg=heading_deg))


def _find_sibling(path: Path, suffixes: Iterable[str]) -> Path | None:
    """Return the file with the stem of `path` and one of the suffixes, in either case."""
    siblings = (path.with_suffix(case(s)) for s in suffixes for case in (str.lower, str.upper))
    return next((sibling for sibling in siblings if sibling.is_file()), None)


def _read_videos(
    sources: Sources,
    side: Side,
    root: Path,
    paths: list[Path],
    table_path: Path | None,
    cache_directory: Path | None,
) -> list[DriveFrame]:
    if table_path and table_path.suffix.lower() != GPX_SUFFIX:
        raise PanochangeError(f"{table_path}: is not a GPX track, which a video needs; convert it")
    if cache_directory is None:
        raise PanochangeError(f"{root}: a video needs `output_directory` for its frames")
    offset_parameter = f"{side}_clock_offset_s"
    offset_s = getattr(sources, offset_parameter)
    videos = [probe_video(path) for path in paths]
    if table_path and len({video.creation_time_s for video in videos}) < len(videos):
        raise PanochangeError(
            f"{root}: several videos have the same creation time, so {table_path.name} cannot "
            "locate them; join them, or give each a GPX track with its stem"
        )
    samples = []
    for video in videos:
        if track_path := table_path or _find_sibling(video.path, [GPX_SUFFIX]):
            track, spacing_m = read_track(track_path), sources.frame_spacing_m
            samples.append(sample_by_distance(video, track, spacing_m, offset_s, offset_parameter))
        elif _requires_positions(sources):
            raise PanochangeError(
                f"{video.path}: has no GPX track; put {video.path.stem}.gpx beside it, name one "
                f"with `{side}_table`, or pair the drives by their images with `by_sequence`"
            )
        else:
            samples.append(sample_by_time(video, sources.frame_interval_s))
    frames = []
    for video, fixes in zip(videos, samples, strict=True):
        name = video.path.relative_to(root.resolve()).as_posix() if root.is_dir() else root.name
        frames += extract_frames(video, name, fixes, cache_directory)
    return frames


def _apply_discovered_positions(
    sources: Sources, side: Side, root: Path, frames: list[DriveFrame]
) -> list[DriveFrame]:
    """Use sidecar files, or else the directory's only table, if EXIF holds no position."""
    has_positions = any(frame.fix.latitude is not None for frame in frames)
    sidecars = {} if has_positions else {f: path for f in frames if (path := find_sidecar(f))}
    table_path = _find_table(root, {path.name for path in sidecars.values()} if sidecars else set())
    if has_positions:
        if table_path:
            logger.info(
                "%s: positions are from EXIF; to use %s, name it with `%s_table`",
                *(root, table_path.name, side),
            )
        return frames
    try:
        if table_path and table_path != sources.pairs:
            return _apply_table(sources, side, root, frames, table_path)
        return _apply_sidecars(sources, root, frames, sidecars) if sidecars else frames
    except PanochangeError as error:
        if _requires_positions(sources):
            raise PanochangeError(
                f"{error}. Without positions, pair the drives by their images with `by_sequence`"
            ) from error
        logger.debug("No positions are read: %s", error)
        return frames


def _find_table(root: Path, excluded_names: set[str]) -> Path | None:
    """Return the only table at the top of a directory, or the GPX track that is named after it."""
    paths = [path for path in root.glob("[!.~]*") if path.name not in excluded_names]
    for suffixes in _DISCOVERED_SUFFIXES:
        if tables := [path for path in paths if path.suffix.lower() in suffixes]:
            return tables[0] if len(tables) == 1 else None
    return _find_sibling(Path(f"{root.resolve()}{GPX_SUFFIX}"), [GPX_SUFFIX])


def _apply_sidecars(
    sources: Sources, root: Path, frames: list[DriveFrame], sidecars: dict[DriveFrame, Path]
) -> list[DriveFrame]:
    records, errors = [], {}
    for frame, path in sidecars.items():
        try:
            record = read_sidecar(path)
        except PanochangeError:
            errors[frame.path] = "its JSON file is damaged"
            continue
        records.append({key: cell for key, cell in record.items() if key.lower() != "file"})
        records[-1]["file"] = frame.name
    rows = {row.file: row for row in parse_records(root / "*.json", records, sources)}
    located = []
    for frame in frames:
        missing_fix = GpsFix(missing_reason=errors.get(frame.path, "has no JSON file beside it"))
        row = rows.get(frame.name) or PositionRow(frame.name, missing_fix, None)
        located.append(frame._replace(fix=row.fix, intrinsics=row.intrinsics))
    return located


def _apply_table(
    sources: Sources, side: Side, root: Path, frames: list[DriveFrame], table_path: Path
) -> list[DriveFrame]:
    if table_path.suffix.lower() == GPX_SUFFIX:
        parameter = f"{side}_clock_offset_s"
        offset_s = getattr(sources, parameter)
        return locate_photos(root, frames, read_track(table_path), offset_s, parameter)
    resolver, listed = ImageResolver(root, frames, table_path), dict[str, DriveFrame]()
    for file, fix, intrinsics in read_positions(table_path, sources):
        frame = resolver.resolve_image(file)
        if not file or (frame.error and fix.missing_reason):  # such as a remark below the table
            continue
        if frame.path in listed and listed[frame.path].fix[:2] != fix[:2]:
            reason = f"has several rows in {table_path.name}, with different positions"
            fix = GpsFix(missing_reason=reason)
        listed[frame.path] = DriveFrame(frame.path, frame.name, fix, frame.error, 0, intrinsics)
    found = [frame for frame in listed.values() if not frame.error]
    if not found:
        cause = next((frame.error for frame in listed.values()), "its file column is empty")
        raise PanochangeError(f"{table_path}: none of its images was found; {cause}")
    _check_axis_order(table_path, found[len(found) // 2])
    unlisted_fix = GpsFix(missing_reason=f"has no row in {table_path.name}")
    unlisted = [frame._replace(fix=unlisted_fix) for frame in frames if frame.path not in listed]
    return [*listed.values(), *unlisted]


def _check_axis_order(table_path: Path, frame: DriveFrame) -> None:
    """Refuse a table that agrees with a frame's EXIF only if its coordinates are swapped."""
    listed, from_exif = get_coordinates([frame, read_exif(frame)])
    points_m = convert_to_ecef(np.array([from_exif, listed, listed[::-1]]))
    distance_m, swapped_distance_m = np.linalg.norm(points_m[1:] - points_m[0], axis=1)
    if swapped_distance_m < _MAX_EXIF_DISTANCE_M < distance_m:
        raise PanochangeError(f"{table_path}: {SWAPPED}, given {frame.name}'s EXIF; swap them")
