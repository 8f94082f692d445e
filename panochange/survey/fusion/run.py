"""The scan part of a survey of photos and scans."""

import logging
import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..._version import __version__
from ...clouds.cloud import Cloud
from ...clouds.io.paths import LABELED_CLOUD_PATTERNS, list_las_files
from ...clouds.io.tile_index import open_tile_index
from ...errors import PanochangeError
from ...io.atomic import check_output_path
from ...results.located_changes import (
    LocatedChange,
    read_located_changes,
    serialize_feature,
    write_feature_collection,
)
from .. import store
from ..inputs.frames import DriveFrame
from ..options import Sources
from ..pairing import PairCandidates
from ..scans.comparison import ScanComparison
from ..scans.options import ScanOptions
from .frames import PhotoSurvey, has_pose
from .merging import merge_changes

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger(__name__)

_SCANS_DIRECTORY = "scans"


def open_scans(
    sources: Sources,
    output_directory: Path,
    options: ScanOptions,
    ignore: Collection[str],
    overwrite: bool,
) -> ScanComparison:
    """Open `before_scans` and `after_scans`, and reject them before any photo is compared.

    Args:
        sources: The survey's inputs.
        output_directory: The survey's directory.
        options: How the scans are read and compared.
        ignore: The classes that the photo survey discards, which applies to the scans too.
        overwrite: Whether existing labeled clouds of another origin may be replaced.
    """
    if not (sources.before_scans and sources.after_scans):
        raise PanochangeError("`before_scans` and `after_scans` must be given together")
    paths = Path(sources.before_scans), Path(sources.after_scans)
    # `crs` may be that of the position tables alone.
    has_crs = any(
        list_las_files(path) and open_tile_index(path, options.up, options.unit).frame.crs
        for path in paths
    )
    options = replace(options, ignore=tuple(ignore) or options.ignore)
    crs = None if has_crs else sources.crs
    scans = ScanComparison(paths, output_directory, options, crs, subdirectory=_SCANS_DIRECTORY)
    if not any(index.frame.crs and index.frame.crs.is_projected for index in scans.indexes):
        raise PanochangeError(
            f"{paths[0]}: states no projected reference system, so the photos cannot be "
            "positioned in it; set `crs`"
        )
    if not overwrite and not (output_directory / _SCANS_DIRECTORY).exists():
        for pattern in LABELED_CLOUD_PATTERNS:
            for path in output_directory.glob(pattern):
                check_output_path(path)
    return scans


def fuse_surveys(
    scans: ScanComparison,
    photo_changes: Sequence[LocatedChange],
    pairs: Mapping[str, PairCandidates],
    results: Mapping[str, store.PairResult],
    client: Client | None = None,
    overwrite: bool = False,
) -> list[LocatedChange]:
    """Compare the scans, write their labeled clouds, and return the changes of both sources.

    Args:
        scans: The result of `open_scans`.
        photo_changes: The located changes of the photos.
        pairs: The photo pairs, by the name of their result directory.
        results: Their results, by the same names.
        client: A Dask cluster for the scans' tiles, or None to run in this process.
        overwrite: Whether to delete the tiles' results that no longer apply.
    """
    directory = scans.output_directory / _SCANS_DIRECTORY
    directory.mkdir(exist_ok=True)
    scans.compare_tiles(scans.load_results(), client)
    frames = {
        f"{store.RESULTS_DIRECTORY}/{name}": (pair.before, pair.candidates[result.partner_index])
        for name, pair in pairs.items()
        if (result := results.get(name)) and result.matched and not result.error
    }
    changes = _merge_or_load_changes(scans, photo_changes, frames)
    scans.delete_partitions()
    scans.write_labeled_clouds()
    if overwrite:
        kept_paths = {scans.output_directory / scans.get_result_path(tile) for tile in scans.tiles}
        for path in set(directory.glob(f"tile_*-{12 * '[0-9a-f]'}")) - kept_paths:
            shutil.rmtree(path, ignore_errors=True)
    ignored = {None, *scans.options.ignore}
    return [
        change
        for change in changes
        if change.source == "photos" or not {change.class_before, change.class_after} <= ignored
    ]


def _merge_or_load_changes(
    scans: ScanComparison,
    photo_changes: Sequence[LocatedChange],
    frames: Mapping[str, Sequence[DriveFrame]],
) -> list[LocatedChange]:
    """Return the merged changes. They are cached, since merging reads both clouds again."""
    scan_changes = scans.locate_changes()
    records = [*photo_changes, *(record for record, _ in scan_changes)]
    files = [str(tile.path) for index in scans.indexes for tile in index.tiles]
    keys = [
        __version__,
        list(map(serialize_feature, records)),
        {name: [frame.fix for frame in pair] for name, pair in frames.items()},
        list(map(store.get_file_stamp, files)),
    ]
    directory = scans.output_directory / _SCANS_DIRECTORY
    cache_path = directory / f"merged-{store.compute_digest(keys)}.geojson"
    with suppress(PanochangeError):
        return read_located_changes(cache_path)
    if unposed_count := sum(not all(map(has_pose, pair)) for pair in frames.values()):
        logger.warning(
            "%d of %d pairs lack a position or a measured heading from true north, so the scans "
            "are not projected into them",
            unposed_count,
            len(frames),
        )

    def read_scan(date: int, bounds: np.ndarray) -> Cloud:
        offset_m = date * np.array(scans.options.offset_m)
        cloud = scans.partitions[date].read_bounds(bounds - offset_m[:2])
        return Cloud(cloud.xyz + offset_m)

    frame0, frame1 = (index.frame for index in scans.indexes)
    crs = frame0.crs or frame1.crs
    assert crs is not None
    photos = PhotoSurvey(scans.output_directory, frames, crs, read_scan)
    changes = merge_changes(photo_changes, scan_changes, photos, read_scan, frame0)
    for path in directory.glob("merged-*.geojson"):
        path.unlink()
    write_feature_collection(cache_path, map(serialize_feature, changes))
    return read_located_changes(cache_path)  # rounded, as a later run reads them
