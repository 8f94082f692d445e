"""The rows for pairs and unpaired files, and the CSV and GeoJSON files that hold them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..geometry.camera import wrap_angle_deg
from ..geometry.geodesy import convert_to_ecef
from ..io.tables import write_table
from ..labels import CLASSES, DEBRIS, TRANSIENT_CLASSES
from ..results.change_map import NO_MATCH
from ..results.located_changes import LocatedChange, round_optional, write_feature_collection
from .inputs.frames import DriveFrame, GpsFix, get_coordinates
from .pairing import PairCandidates, PairingPlan
from .store import RESULTS_DIRECTORY, PairResult

LOW_CONFIDENCE_DISTANCE_M = 8.0  # the longest baseline that the learned methods are trained on
_MIN_VALID_SHARE = 0.1
_MAX_UNALIGNED_YAW_DEG = 10

COLUMNS = (
    *("before", "after", "status", "lasting_share", "changed_share"),
    *(f"{name}_share" for name in CLASSES),
    *("valid_share", "regions", "bearing_deg", "north", "longitude", "latitude", "distance_m"),
    *("heading_difference_deg", "match_confidence", "before_date", "after_date", "result", "note"),
    f"{DEBRIS}_share",  # last, so that the columns of release 0.1.0 keep their indices
)
type Row = dict[str, Any]  # keyed by COLUMNS, then by a pair list's extra columns; None is unknown


class Unpaired(NamedTuple):
    """A file that is in no pair."""

    drive: str  # "before" or "after"
    file: str
    bad: bool  # the file is missing or unreadable
    reason: str
    longitude: float | None
    latitude: float | None


@dataclass(frozen=True)
class Summary:
    """The outcome of a survey, or the estimate of a dry run.

    Attributes:
        rows: The rows of pairs.csv.
        unpaired: The files that are in no pair.
        reused_count: The number of results that an earlier run had finished.
        changes: The located changes, most important first.
        estimated_seconds: In a dry run, the time that the remaining pairs need.
        estimated_bytes: In a dry run, the disk space that they need.
    """

    rows: list[Row]
    unpaired: list[Unpaired]
    reused_count: int
    changes: list[LocatedChange] = field(default_factory=list)
    estimated_seconds: float | None = None
    estimated_bytes: float | None = None

    @property
    def problems(self) -> list[str]:
        """One line for each failed pair, and for each other file that is missing or damaged."""
        failed_rows = [row for row in self.rows if row["status"] == "failed"]
        return [f"{row['before']} and {row['after']}: {row['note']}" for row in failed_rows] + [
            f"{file.file} ({file.drive}): {file.reason}" for file in self.unpaired if file.bad
        ]


def build_pair_rows(
    pairs: Mapping[str, PairCandidates],
    results: Mapping[str, PairResult],
    extra_cells: Mapping[tuple[str, str], Mapping[str, str]],
) -> list[Row]:
    """Return a row for each pair.

    Args:
        pairs: The pairs, by the name of their result directory.
        results: The results that are known, by the same names.
        extra_cells: A pair list's other columns, as in `PairingPlan`. A title that pairs.csv
            already uses gets the prefix `list_`.
    """
    frames0 = [pair.before for pair in pairs.values()]
    frames1 = [
        pair.candidates[results[name].partner_index if name in results else 0]
        for name, pair in pairs.items()
    ]
    offsets = convert_to_ecef(get_coordinates(frames0)) - convert_to_ecef(get_coordinates(frames1))
    distances_m = np.linalg.norm(offsets, axis=1).tolist()
    return [
        _build_row(name, t0, t1, distance_m if distance_m < np.inf else None, results.get(name))
        | {
            f"list_{title}" if title.casefold() in COLUMNS else title: cell or None
            for title, cell in extra_cells.get((t0.path, t1.path), {}).items()
        }
        for name, t0, t1, distance_m in zip(pairs, frames0, frames1, distances_m, strict=True)
    ]


def list_unpaired_files(
    plan: PairingPlan, pairs: Mapping[str, PairCandidates], results: Mapping[str, PairResult]
) -> list[Unpaired]:
    """Return every file of both drives that is in no row, including unreadable candidates."""
    paired_paths: set[str] = set()
    errors: dict[str, str] = {}
    for name, pair in pairs.items():
        result = results.get(name) or PairResult()
        paired_paths |= {pair.before.path, pair.candidates[result.partner_index].path}
        errors |= {pair.candidates[index].path: error for index, error in result.candidate_errors}
    files = []
    for drive, frames in (("before", plan.before), ("after", plan.after)):
        for frame in frames:
            if frame.path not in paired_paths:
                error = replace_paths_with_names(frame.error or errors.get(frame.path, ""), frame)
                reason = error.removeprefix(f"{frame.name}: ") or plan.reasons[frame.path]
                files.append(Unpaired(drive, frame.name, bool(error), reason, *frame.fix[:2]))
    return files


def write_pair_tables(output_directory: Path, rows: list[Row], unpaired: list[Unpaired]) -> None:
    """Write or replace pairs.csv, unpaired.csv and changes.geojson."""
    columns = list(dict.fromkeys(chain(COLUMNS, *rows)))
    cells = ([row.get(column) for column in columns] for row in rows)
    write_table(output_directory / "pairs.csv", columns, cells, overwrite=True)
    write_table(
        output_directory / "unpaired.csv",
        ("drive", "file", "reason"),
        ((file.drive, file.file, file.reason) for file in unpaired),
        overwrite=True,
    )
    write_feature_collection(output_directory / "changes.geojson", map(_build_feature, rows))


def replace_paths_with_names(message: str, *frames: DriveFrame) -> str:
    """Return a message without absolute paths, for a file that may be shared."""
    for frame in frames:
        message = message.replace(frame.path, frame.name)
    return message


def _build_feature(row: Row) -> dict[str, Any]:
    point = {"type": "Point", "coordinates": [row["longitude"], row["latitude"]]}
    geometry = None if row["latitude"] is None else point
    return {"type": "Feature", "geometry": geometry, "properties": row}


def _build_row(
    name: str, t0: DriveFrame, t1: DriveFrame, distance_m: float | None, result: PairResult | None
) -> Row:
    yaw_deg = result.yaw_deg if result and result.matched else None
    has_same_north = t0.fix.north == t1.fix.north
    if t0.fix.heading_deg is not None and t1.fix.heading_deg is not None and has_same_north:
        yaw_deg = wrap_angle_deg(t1.fix.heading_deg - t0.fix.heading_deg)
    status, note = _get_status(result, distance_m or 0, yaw_deg or 0)
    fix = t0.fix if t0.fix.latitude is not None else t1.fix
    row: Row = dict.fromkeys(COLUMNS) | {
        "before": t0.name,
        "after": t1.name,
        "status": status,
        "longitude": round_optional(fix.longitude, 7),
        "latitude": round_optional(fix.latitude, 7),
        "distance_m": round_optional(distance_m, 2),
        "heading_difference_deg": round_optional(yaw_deg, 1),
        "before_date": t0.fix.date,
        "after_date": t1.fix.date,
        "note": replace_paths_with_names(note, t0, t1) or None,
    }
    if result and not result.error:
        row["result"] = f"{RESULTS_DIRECTORY}/{name}"
        row["match_confidence"] = round_optional(result.confidence, 3)
        if result.matched and result.valid_share:
            row |= _build_share_cells(result) | _build_bearing_cells(result, t0.fix, t1.fix)
    return row


def _get_status(result: PairResult | None, distance_m: float, yaw_deg: float) -> tuple[str, str]:
    """Return the `status` and the `note` of a row."""
    if result is None:
        return "pending", "not compared yet; run the same command again"
    if result.error:
        return "failed", result.error
    if not result.matched:
        return "no_match", NO_MATCH
    if result.valid_share < _MIN_VALID_SHARE:
        return "low_confidence", f"only {result.valid_share:.0%} of the image could be compared"
    if result.yaw_deg is None and abs(yaw_deg) > _MAX_UNALIGNED_YAW_DEG:
        return "low_confidence", f"rotated by {abs(yaw_deg):.0f}° and not aligned; add --align"
    if round(distance_m, 1) > LOW_CONFIDENCE_DISTANCE_M:
        return "low_confidence", f"taken {distance_m:.1f} m apart, so false positives are likelier"
    return "ok", ""


def _build_share_cells(result: PairResult) -> Row:
    share_by_class = result.share_by_class
    transient_share = sum(share_by_class.get(name, 0.0) for name in TRANSIENT_CLASSES)
    shares = {
        "lasting": max(0.0, result.changed_share - transient_share),
        "changed": result.changed_share,
        "valid": result.valid_share,
        **{name: share_by_class.get(name, 0.0) for name in (*CLASSES, DEBRIS) if share_by_class},
    }
    cells: Row = {f"{name}_share": round(share, 5) for name, share in shares.items()}
    return cells | {"regions": result.region_count}


def _build_bearing_cells(result: PairResult, fix0: GpsFix, fix1: GpsFix) -> Row:
    """Return the compass bearing of the largest region, from either frame's heading."""
    if fix0.heading_deg is None and fix1.heading_deg is not None and result.yaw_deg is not None:
        fix0 = fix1._replace(heading_deg=fix1.heading_deg - result.yaw_deg)
    if fix0.heading_deg is None or result.largest_bearing_deg is None:
        return {}
    bearing_deg = round(round(fix0.heading_deg + result.largest_bearing_deg, 1) % 360, 1)
    return {"bearing_deg": bearing_deg, "north": fix0.north}
