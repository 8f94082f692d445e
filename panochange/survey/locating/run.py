"""Locates the changes of a whole survey, in segments that bound the memory and are cached."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ..._version import __version__
from ...errors import PanochangeError
from ...geometry.geodesy import convert_to_ecef
from ...images.settings import Settings
from ...progress import track_progress
from ...results.located_changes import (
    CROPS_DIRECTORY,
    GEOJSON_NAME,
    LocatedChange,
    read_located_changes,
    serialize_feature,
    write_feature_collection,
)
from ...weights import VOLUME_WEIGHTS
from .. import store
from ..inputs.frames import get_coordinates
from ..pairing import PairCandidates
from ..tasks import WORKER_DIED, run_tasks
from .segments import SegmentPair, locate_segment_changes, uses_volume_stage

if TYPE_CHECKING:
    from distributed import Client

CACHE_DIRECTORY = "segments"
_MAX_CORE_PAIR_COUNT = 64
_MARGIN_M = 25.0
_SAME_CHANGE_DISTANCE_M = 1.5
_MAX_MARGIN_PAIR_COUNT = 64
_MARGIN_PAIR_COUNT = 5  # on each side, where there are no positions
_DERIVED_FILE_PATTERNS = (
    f"{CACHE_DIRECTORY}/{12 * '[0-9a-f]'}.geojson",
    f"{CROPS_DIRECTORY}/c{11 * '[0-9a-f]'}-*.jpg",
)


class _Segment(NamedTuple):
    cache_path: Path
    pairs: list[SegmentPair]
    settings: Settings


def locate_changes(
    output_directory: Path,
    pairs: Mapping[str, PairCandidates],
    results: Mapping[str, store.PairResult],
    settings: Settings,
    client: Client | None = None,
    overwrite: bool = False,
) -> list[LocatedChange]:
    """Return one record per real change in a survey's finished pairs, and write their crops.

    Args:
        output_directory: The survey's directory.
        pairs: The pairs in route order, by the name of their result directory.
        results: Their results, by the same names.
        settings: The settings that the results were computed with.
        client: A Dask cluster, or None to run in this process.
        overwrite: Whether to delete the cached segments and the crops that no longer apply.
    """
    usable = [
        SegmentPair(
            name,
            (pairs[name].before, pairs[name].candidates[result.partner_index]),
            store.read_content_digest(output_directory / store.RESULTS_DIRECTORY / name),
            other_frames=tuple(
                frame
                for index, frame in enumerate(pairs[name].candidates)
                if index != result.partner_index
            ),
        )
        for name in pairs
        if (result := results.get(name)) and result.matched and not result.error
    ]
    changes_by_path, pending = {}, []
    uses_volume = uses_volume_stage(settings)
    version = [__version__, hashlib.sha256(VOLUME_WEIGHTS.read_bytes()).hexdigest()]
    for members in partition_pairs(usable):
        if not (uses_volume or any(results[p.name].region_count for p in members if p.is_core)):
            continue
        keys = [
            (
                pair.name,
                pair.content_digest,
                results[pair.name].model_digest,
                pair.is_core,
                t0.fix,
                t1.fix,
                [frame.fix for frame in pair.other_frames],
            )
            for pair in members
            for t0, t1 in [pair.frames]
        ]
        name = f"{store.compute_digest([version, keys])}.geojson"
        path = output_directory / CACHE_DIRECTORY / name
        changes_by_path[path] = _load_cached_changes(path)
        if changes_by_path[path] is None:
            pending.append(_Segment(path, members, settings))
    finished = run_tasks(_locate_and_cache, pending, client)
    for segment, changes in track_progress(finished, "Locating changes", len(pending)):
        if changes is None:
            raise PanochangeError(f"locating changes near {segment.pairs[0].name}: {WORKER_DIED}")
        changes_by_path[segment.cache_path] = changes
    located = drop_duplicates([changes or [] for changes in changes_by_path.values()])
    if uses_volume:
        with suppress(PanochangeError):
            located = reuse_ids(located, read_located_changes(output_directory / GEOJSON_NAME))
    if overwrite:
        kept_paths = {*changes_by_path, *_list_crop_paths(output_directory, located)}
        for pattern in _DERIVED_FILE_PATTERNS:
            for path in set(output_directory.glob(pattern)) - kept_paths:
                path.unlink()
    return located


def partition_pairs(pairs: Sequence[SegmentPair]) -> Iterator[list[SegmentPair]]:
    """Yield segments in which each pair is core once, each with a margin of neighboring pairs."""
    points, later_points = (
        convert_to_ecef(get_coordinates([pair.frames[date] for pair in pairs])) for date in range(2)
    )
    points = np.where(np.isnan(points), later_points, points)
    is_located = np.isfinite(points).all(axis=1)
    groups = []
    if len(located := np.flatnonzero(is_located)):
        tree = KDTree(points[located])
        for core in _split_at_medians(located, points):
            near = located[
                np.unique(np.concatenate(tree.query_ball_point(points[core], _MARGIN_M)))
            ]
            margin = np.setdiff1d(near, core)
            distances_m, _ = KDTree(points[core]).query(points[margin])
            groups.append(
                (core, margin[distances_m.argsort(kind="stable")[:_MAX_MARGIN_PAIR_COUNT]])
            )
    unlocated = np.flatnonzero(~is_located)
    for start in range(0, len(unlocated), _MAX_CORE_PAIR_COUNT):
        stop = start + _MAX_CORE_PAIR_COUNT
        near = unlocated[max(0, start - _MARGIN_PAIR_COUNT) : stop + _MARGIN_PAIR_COUNT]
        groups.append((unlocated[start:stop], near))
    for core, margin in groups:
        yield [pairs[i]._replace(is_core=bool(i in core)) for i in np.union1d(core, margin)]


def _split_at_medians(indices: np.ndarray, points: np.ndarray) -> Iterator[np.ndarray]:
    """Halve a set of points along its longest axis until each part is small enough."""
    if len(indices) <= _MAX_CORE_PAIR_COUNT:
        yield indices
        return
    order = points[indices, np.ptp(points[indices], axis=0).argmax()].argsort(kind="stable")
    for half in np.array_split(indices[order], 2):
        yield from _split_at_medians(half, points)


def _load_cached_changes(path: Path) -> list[LocatedChange] | None:
    with suppress(PanochangeError):
        changes = read_located_changes(path)
        if all(crop.exists() for crop in _list_crop_paths(path.parents[1], changes)):
            return changes
    return None


def _list_crop_paths(output_directory: Path, changes: list[LocatedChange]) -> list[Path]:
    names = (name for change in changes for name in (change.crop_before, change.crop_after))
    return [output_directory / name for name in names if name]


def _locate_and_cache(segment: _Segment) -> list[LocatedChange]:
    changes = locate_segment_changes(segment.cache_path.parents[1], segment.pairs, segment.settings)
    write_feature_collection(segment.cache_path, map(serialize_feature, changes))
    return read_located_changes(segment.cache_path)  # rounded, as a later run reads them


def drop_duplicates(changes_by_segment: list[list[LocatedChange]]) -> list[LocatedChange]:
    """Drop a change if an earlier segment reported its position, or most of its observations."""
    kept: list[LocatedChange] = []
    segment_indices: list[int] = []
    reported: set[object] = set()
    for segment_index, changes in enumerate(changes_by_segment):
        kept += [
            change
            for change in changes
            if 2 * sum(item in reported for item in change.observations) <= len(change.observations)
        ]
        segment_indices += [segment_index] * (len(kept) - len(segment_indices))
        reported.update(item for change in changes for item in change.observations)
    duplicates = {
        second
        for first, second in _match_positions(kept, kept)
        if segment_indices[first] < segment_indices[second]
    }
    return [change for index, change in enumerate(kept) if index not in duplicates]


def reuse_ids(changes: list[LocatedChange], previous: list[LocatedChange]) -> list[LocatedChange]:
    """Give a change with a new id the id of a `previous` one at its position, to keep its review.

    The id of a change from the volume stage depends on the poses, which further frames alter.
    """
    result = list(changes)
    taken_ids, previous_ids = {change.id for change in changes}, {change.id for change in previous}
    for index, previous_index in _match_positions(changes, previous):
        previous_id = previous[previous_index].id
        if result[index].id not in previous_ids and previous_id not in taken_ids:
            result[index] = replace(result[index], id=previous_id)
            taken_ids.add(previous_id)
    return result


def _match_positions(
    first: list[LocatedChange], second: list[LocatedChange]
) -> list[tuple[int, int]]:
    """Return the index pairs of nearby changes of one kind, nearest first."""
    rows, columns = (
        [index for index, change in enumerate(changes) if change.latitude is not None]
        for changes in (first, second)
    )
    if not (rows and columns):
        return []
    points, other_points = (
        convert_to_ecef(np.array([(changes[i].longitude, changes[i].latitude) for i in indices]))
        for changes, indices in ((first, rows), (second, columns))
    )
    neighbors = KDTree(other_points).query_ball_point(points, _SAME_CHANGE_DISTANCE_M)
    matches = sorted(
        (float(np.linalg.norm(points[i] - other_points[j])), rows[i], columns[j])
        for i, near in enumerate(neighbors)
        for j in near
    )
    return [
        (i, j)
        for _, i, j in matches
        if (first[i].kind, first[i].transient) == (second[j].kind, second[j].transient)
    ]
