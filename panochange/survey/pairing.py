"""Selecting the images to compare: by position, by name, or from a list."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ..errors import PanochangeError
from ..geometry.camera import Camera, wrap_angle_deg
from ..geometry.geodesy import convert_to_ecef
from ..io.tables import read_table
from .inputs.coordinates import SWAPPED
from .inputs.files import ImageResolver, get_natural_sort_key, remove_image_suffix
from .inputs.frames import DriveFrame, get_coordinates
from .inputs.views import SAME_VIEW_DEG, ViewComparator

CANDIDATE_COUNT = 3  # with frames 5 m apart, these include the nearest despite 7 m of GPS error
PAIR_LIST_ALIASES = {
    "before": ("t0", "beforefile", "beforepath", "beforeimage", "earlier", "old"),
    "after": ("t1", "afterfile", "afterpath", "afterimage", "later", "new"),
}
_MAX_RIG_CAMERA_COUNT = 8
_RIG_DIAMETER_M = 2.5
_NEIGHBOR_COUNT = 96  # of a directional frame: twelve positions of the largest rig
_MAX_HEADING_DIFFERENCE_DEG = 60  # ordinary photos do not overlap beyond it
_COMPASS_ERROR_DEG = 10


class PairCandidates(NamedTuple):
    """An earlier frame and its possible partners, the most probable first."""

    before: DriveFrame
    candidates: tuple[DriveFrame, ...]


class PairingPlan(NamedTuple):
    """Both drives and their pairs.

    Attributes:
        before: The earlier frames in route order.
        after: The later frames in route order.
        pairs: The pairs in route order.
        reasons: By path, why a frame without an error may be in no pair.
        extra_cells: A pair list's other columns, by the paths of both frames and by title.
    """

    before: list[DriveFrame]
    after: list[DriveFrame]
    pairs: list[PairCandidates]
    reasons: dict[str, str]
    extra_cells: Mapping[tuple[str, str], dict[str, str]] = MappingProxyType({})


class ListedPair(NamedTuple):
    """A row of a pair list, with the cells of its other columns by title."""

    before: DriveFrame
    after: DriveFrame
    extra_cells: dict[str, str]


def pair_by_position(
    before: list[DriveFrame],
    after: list[DriveFrame],
    max_distance_m: float,
    min_spacing_m: float,
    camera: str | Camera = "auto",
) -> PairingPlan:
    """Give each earlier frame the nearest later frames that face the same way.

    Args:
        before: The earlier drive.
        after: The later drive. One of its frames can be a candidate of several pairs.
        max_distance_m: The largest distance within a pair.
        min_spacing_m: Frames of one drive that are closer and show the same view count once.
        camera: The user's choice of camera, or "auto".
    """
    reasons: dict[str, str] = {}
    located0, located1 = (_select_located_frames(drive, reasons) for drive in (before, after))
    views0, views1 = ViewComparator(located0, camera), ViewComparator(located1, camera)
    frames0, points0 = _drop_stationary_frames(located0, views0, min_spacing_m, reasons)
    frames1, points1 = _drop_stationary_frames(located1, views1, min_spacing_m, reasons)
    tree1, radius_m = KDTree(points1), max_distance_m + 1e-3
    all_indices = tree1.query(points0, CANDIDATE_COUNT, distance_upper_bound=radius_m)[1].tolist()
    if all(indices[0] == len(frames1) for indices in all_indices):
        raise _build_distance_error(frames0, tree1, radius_m)
    pairs = []
    for index0, (frame, indices) in enumerate(zip(frames0, all_indices, strict=True)):
        candidates = [frames1[index] for index in indices if index < len(frames1)]
        if not candidates:
            reasons[frame.path] = f"no later image within {max_distance_m:g} m"
            continue
        if views0.is_directional(frame):
            neighbors = tree1.query(points0[index0], _NEIGHBOR_COUNT, distance_upper_bound=radius_m)
            candidates = _select_same_direction(
                frame, [(d, frames1[i]) for d, i in zip(*neighbors, strict=True) if d <= radius_m]
            )
        if candidates:
            pairs.append(PairCandidates(frame, tuple(candidates)))
        else:
            reasons[frame.path] = f"no later image within {max_distance_m:g} m faces the same way"
    if not pairs:
        raise PanochangeError(
            "no nearby photos of the two drives face the same way; check their headings, "
            "or correct them with `after_heading_offset_deg`"
        )
    is_distant = np.isinf(KDTree(points0).query(points1, distance_upper_bound=radius_m)[0])
    distant_reason = f"no earlier image within {max_distance_m:g} m"
    for frame, distant in zip(frames1, is_distant.tolist(), strict=True):
        reason = distant_reason if distant else "another image is nearer, or matches better"
        reasons.setdefault(frame.path, reason)
    return PairingPlan(before, after, pairs, reasons)


def pair_by_name(before: list[DriveFrame], after: list[DriveFrame]) -> PairingPlan:
    """Pair equal paths, then paths that differ in case or suffix, then unique file names."""
    pairs = []
    remaining = [[frame for frame in drive if not frame.error] for drive in (before, after)]
    for get_key in (
        str,
        lambda name: remove_image_suffix(name).casefold(),
        lambda name: Path(name).stem.casefold(),
    ):
        groups: dict[str, tuple[list[DriveFrame], ...]] = defaultdict(lambda: ([], []))
        for side, frames in enumerate(remaining):
            for frame in frames:
                groups[get_key(frame.name)][side].append(frame)
        unmatched = []
        for group0, group1 in groups.values():
            if len(group0) == len(group1) == 1:
                pairs.append(PairCandidates(group0[0], (group1[0],)))
            else:
                unmatched.append((group0, group1))
        remaining = [[frame for group in unmatched for frame in group[side]] for side in (0, 1)]
    if not pairs:
        raise PanochangeError(
            "no file name occurs once in each drive; use positions, `pairs` or `by_sequence`"
        )
    reasons = {
        frame.path: "its name occurs several times" if a and b else "the other drive lacks its name"
        for a, b in unmatched
        for frame in a + b
    }
    pairs.sort(key=lambda pair: get_natural_sort_key(pair.before))
    return PairingPlan(before, after, pairs, reasons)


def read_pair_list(
    path: Path, resolvers: Sequence[ImageResolver], columns: Sequence[str] = ()
) -> list[ListedPair]:
    """Read a table with the columns before and after. A missing file fails only its own pair.

    Args:
        path: The table.
        resolvers: The resolvers of the earlier and of the later drive.
        columns: The user's overrides of the column names.
    """
    table = read_table(path, PAIR_LIST_ALIASES, PAIR_LIST_ALIASES, columns)
    indices = [table.columns[name].index for name in PAIR_LIST_ALIASES]
    extra_indices: dict[str, int] = {}
    for index, title in enumerate(table.titles):
        if index not in indices and (title or any(row[index] for row in table.rows)):
            is_unique = title and title not in extra_indices
            extra_indices[title if is_unique else f"{title or 'column'}_{index + 1}"] = index
    pairs = {}
    for row_index, row in enumerate(table.rows):
        if not all(row[index] for index in indices):
            raise table.build_error(row_index, "needs two images; fill them in or delete the row")
        t0, t1 = (r.resolve_image(row[i]) for r, i in zip(resolvers, indices, strict=True))
        extra_cells = {title: row[index] for title, index in extra_indices.items()}
        pairs[t0.path, t1.path] = ListedPair(t0, t1, extra_cells)
    if not pairs:
        raise PanochangeError(f"{path}: lists no pairs; add a row for each")
    return list(pairs.values())


def _select_located_frames(drive: list[DriveFrame], reasons: dict[str, str]) -> list[DriveFrame]:
    """Return the frames that have a position, and add the others to `reasons`."""
    reasons |= {frame.path: frame.fix.missing_reason for frame in drive if frame.fix.missing_reason}
    located = [frame for frame in drive if not (frame.error or frame.fix.missing_reason)]
    if not located:
        cause = drive[0].error or f"{drive[0].path}: {drive[0].fix.missing_reason}"
        raise PanochangeError(
            f"{cause}, and the rest of its drive has no position either; give a table of positions "
            "or a GPX track, pair ordered drives by their images with `by_sequence`, "
            "or use `pairs` or `by_name`"
        )
    return located


def _drop_stationary_frames(
    frames: list[DriveFrame], views: ViewComparator, spacing_m: float, reasons: dict[str, str]
) -> tuple[list[DriveFrame], np.ndarray]:
    """Keep one frame per view at each stop, and return the kept frames with their ECEF points."""
    points = convert_to_ecef(get_coordinates(frames))
    if spacing_m <= 0:
        return frames, points
    tree, is_kept, visited = KDTree(points), np.ones(len(frames), bool), set[int]()
    nearest_m, third_nearest_m = tree.query(points, [2, 4], distance_upper_bound=spacing_m)[0].T
    densest_first = np.argsort(third_nearest_m.round(2), kind="stable")
    for index in densest_first[np.isfinite(nearest_m[densest_first])].tolist():
        if index in visited:
            continue
        group = [index] + [
            other
            for other in _find_stop(tree, index, spacing_m) - visited - {index}
            if views.is_same_view(frames[index], frames[other])
        ]
        visited.update(group)
        # A copy has exactly the position of its original, and is smaller.
        copies = [
            index,
            *sorted(i for i in group[1:] if frames[i].fix[:2] == frames[index].fix[:2]),
        ]
        if len(copies) > 1:
            index = max(copies, key=lambda i: views.read_size(frames[i].path))
        reason = (
            f"standing still, or within the minimum spacing: counted once, as {frames[index].name}"
        )
        for other in set(group) - {index}:
            is_kept[other], reasons[frames[other].path] = False, reason
    return [frame for frame, kept in zip(frames, is_kept, strict=True) if kept], points[is_kept]


def _find_stop(tree: KDTree, index: int, spacing_m: float) -> set[int]:
    """Return the points within `spacing_m` of one, and the rest of the stop that they belong to."""
    neighbors = tree.query_ball_point(tree.data[index], spacing_m, return_sorted=True)
    if len(neighbors) < 4:
        return set(neighbors)
    # The steps between consecutive frames measure the GPS noise at the stop.
    points = tree.data[neighbors]
    steps_m = np.linalg.norm(np.diff(points, axis=0), axis=1)[np.diff(neighbors) == 1]
    noise_radius_m = 4 * np.median(steps_m) if steps_m.size else 0
    return {*neighbors, *tree.query_ball_point(points.mean(axis=0), max(spacing_m, noise_radius_m))}


def _select_same_direction(
    frame: DriveFrame, neighbors: list[tuple[float, DriveFrame]]
) -> list[DriveFrame]:
    """Return the candidates for a directional frame among its (distance, frame), nearest first."""
    heading_deg = frame.fix.heading_deg
    differences_deg = {
        other.path: abs(wrap_angle_deg(other.fix.heading_deg - heading_deg))
        for _, other in neighbors
        if heading_deg is not None and other.fix.heading_deg is not None
    }
    if differences_deg:
        limit_deg = max(SAME_VIEW_DEG, min(differences_deg.values()) + _COMPASS_ERROR_DEG)
        limit_deg = min(limit_deg, _MAX_HEADING_DIFFERENCE_DEG)
        neighbors = [n for n in neighbors if differences_deg.get(n[1].path, 0) <= limit_deg]
    if not neighbors:
        return []
    # Any camera at the nearest position may face this way; the one of the same name probably does.
    pattern = _get_name_pattern(frame)
    same_camera = [n for n in neighbors if _get_name_pattern(n[1]) == pattern]
    limit_m = neighbors[0][0] + _RIG_DIAMETER_M
    candidates = (same_camera or neighbors)[:CANDIDATE_COUNT]
    candidates += [n for n in neighbors[:_MAX_RIG_CAMERA_COUNT] if n[0] <= limit_m]
    candidates.sort(key=lambda neighbor: neighbor[0] > limit_m)
    return list(dict.fromkeys(other for _, other in candidates))


def _get_name_pattern(frame: DriveFrame) -> str:
    """Return the name without the frame counter, which is the stem's longest run of digits."""
    stem = remove_image_suffix(frame.name).rpartition("/")[2]
    counter = max(re.findall(r"\d+", stem), key=len, default="")
    return f"{frame.directory_name}/{stem.replace(counter, '', 1)}".casefold()


def _build_distance_error(
    before: list[DriveFrame], after: KDTree, radius_m: float
) -> PanochangeError:
    degrees = get_coordinates(before[:: 1 + len(before) // 500])
    distance_m = after.query(convert_to_ecef(degrees))[0].min()
    swapped = convert_to_ecef(degrees[np.abs(degrees[:, 0]) <= 90, ::-1])
    if (after.query(swapped)[0] < min(distance_m / 10, max(radius_m, 1000))).any():
        return PanochangeError(f"{SWAPPED} in one drive, which would then meet the other; check it")
    return PanochangeError(
        f"the drives come no closer than about {distance_m:,.0f} m, so nothing pairs; "
        "check their coordinates, or raise `max_distance_m`"
    )
