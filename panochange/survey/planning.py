"""Reading both drives and pairing their frames."""

import gc
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import PanochangeError
from ..images.settings import Settings
from ..io.dialect import parse_overrides
from .inputs.drives import get_drive_root, read_drive
from .inputs.exif import read_exif
from .inputs.files import ImageResolver
from .inputs.frames import DriveFrame
from .inputs.headings import remove_placeholder_headings
from .inputs.position_table import POSITION_ALIASES, select_overrides
from .options import NORTH_REFERENCES, Sources
from .pairing import (
    PAIR_LIST_ALIASES,
    PairCandidates,
    PairingPlan,
    pair_by_name,
    pair_by_position,
    read_pair_list,
)
from .sequence_alignment import pair_by_sequence

logger = logging.getLogger(__name__)

CACHE_DIRECTORY_NAME = "inputs"


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """A long drive is a million tuples, and searching them for cycles takes a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def build_plan(
    sources: Sources,
    output_directory: Path | None = None,
    settings: Settings | None = None,
    cache_directory: Path | None = None,
) -> PairingPlan:
    """Read both drives and pair their frames.

    Args:
        sources: The drives and the pairing rule.
        output_directory: The survey's directory, which is not searched for images.
        settings: The image settings, of which `camera`, `device` and `models` are used.
        cache_directory: Where video frames and the sequence alignment are stored. By default it
            is a subdirectory of `output_directory`.
    """
    _validate_sources(sources)
    settings = settings or Settings()
    cache_directory = cache_directory or (
        output_directory and output_directory / CACHE_DIRECTORY_NAME
    )
    if not (sources.before and sources.after):
        assert sources.pairs
        return _pair_as_listed(sources, sources.pairs, [sources.pairs.parent] * 2, [], [])
    roots = [get_drive_root(sources.before), get_drive_root(sources.after)]
    excluded = [*roots, *filter(None, [output_directory, cache_directory])]
    with _disable_garbage_collection():
        before = read_drive(sources, "before", excluded, cache_directory)
        after = read_drive(sources, "after", excluded, cache_directory)
        if sources.pairs:
            return _pair_as_listed(sources, sources.pairs, roots, before, after)
        before, after = _separate_shared_files(sources, before, after)
        _warn_if_dates_are_reversed(before, after)
        if sources.by_name:
            return pair_by_name(before, after)
        if not sources.by_sequence:
            distances_m = sources.max_distance_m, sources.min_spacing_m
            return pair_by_position(before, after, *distances_m, settings.camera)
    return pair_by_sequence(before, after, settings, cache_directory)


def _validate_sources(sources: Sources) -> None:
    rules = [f"`{name}`" for name in ("pairs", "by_name", "by_sequence") if getattr(sources, name)]
    if len(rules) > 1:
        raise PanochangeError(f"{' and '.join(rules)} exclude each other; give one of them")
    if bool(sources.before) != bool(sources.after) or not (sources.before or sources.pairs):
        raise PanochangeError("name both drives, BEFORE and AFTER, or give `pairs`")
    if sources.north not in (None, *NORTH_REFERENCES):
        choices = ", ".join(NORTH_REFERENCES)
        raise PanochangeError(f"`north` must be one of {choices}, got {sources.north!r}")
    for name, value in vars(sources).items():
        if isinstance(value, float | int) and not (
            math.isfinite(value) and (value >= 0 or "offset" in name)
        ):
            constraint = "finite" if "offset" in name else "finite and not negative"
            raise PanochangeError(f"`{name}` must be {constraint}, got {value}")
    parse_overrides(sources.columns, [*POSITION_ALIASES, *PAIR_LIST_ALIASES])


def _pair_as_listed(
    sources: Sources,
    path: Path,
    roots: list[Path],
    before: list[DriveFrame],
    after: list[DriveFrame],
) -> PairingPlan:
    resolvers = [ImageResolver(roots[0], before, path), ImageResolver(roots[1], after, path)]
    listed = read_pair_list(path, resolvers, select_overrides(sources, PAIR_LIST_ALIASES))
    if all(pair.before.path == pair.after.path and not pair.before.error for pair in listed):
        raise PanochangeError(
            f"{path}: compares each file with itself, such as {listed[0].before.name}; "
            "name the directories of both drives, BEFORE and AFTER"
        )
    sides = []
    for side, drive in enumerate((before, after)):
        frames = [(pair.before, pair.after)[side] for pair in listed]
        frame_by_path = {frame.path: frame for frame in drive}
        external = {frame.path: frame for frame in frames if frame.path not in frame_by_path}
        located = remove_placeholder_headings(list(map(read_exif, external.values())))
        frame_by_path |= {f.path: f._replace(index=n) for n, f in enumerate(located, len(drive))}
        sides.append([frame_by_path[frame.path] for frame in frames])
    pairs = [PairCandidates(t0, (t1,)) for t0, t1 in zip(*sides, strict=True)]
    # A corrupt file that the list does not name is not an error.
    before, after = ([frame._replace(error="") for frame in drive] for drive in (before, after))
    reasons = {frame.path: f"not in {path.name}" for frame in before + after}
    extra_cells = {(t0.path, t1.path): cells for t0, t1, cells in listed if cells}
    return PairingPlan(before, after, pairs, reasons, extra_cells)


def _separate_shared_files(
    sources: Sources, before: list[DriveFrame], after: list[DriveFrame]
) -> tuple[list[DriveFrame], list[DriveFrame]]:
    """Assign each file that both drives found, as when two tables share a directory, to one."""
    if (sources.before, sources.before_table) == (sources.after, sources.after_table):
        logger.warning("BEFORE and AFTER are the same drive, which is compared with itself")
        return before, after
    if {frame.path for frame in before}.isdisjoint(frame.path for frame in after):
        return before, after
    located0, located1 = (
        {frame.path for frame in drive if not (frame.fix.missing_reason or frame.error)}
        for drive in (before, after)
    )
    if shared := [
        frame.name for frame in before if frame.path in located0 and frame.path in located1
    ]:
        raise PanochangeError(
            f"{sources.after_table or sources.after}: refers to the same files as "
            f"{sources.before_table or sources.before}, such as {shared[0]}, which would be "
            "compared with itself; name each drive's directory, with `before_table` and "
            "`after_table`"
        )
    before = [frame for frame in before if frame.path not in located1]
    paths0 = {frame.path for frame in before if not frame.error}
    return before, [frame for frame in after if frame.path not in paths0]


def _warn_if_dates_are_reversed(before: list[DriveFrame], after: list[DriveFrame]) -> None:
    dates0, dates1 = (
        {date for frame in drive if (date := frame.fix.date) and date[4:5] == "-"}
        for drive in (before, after)
    )
    if dates0 and dates1 and min(dates0) > max(dates1):
        logger.warning(
            "BEFORE (%s) is dated later than AFTER (%s); are they swapped?",
            min(dates0),
            max(dates1),
        )
