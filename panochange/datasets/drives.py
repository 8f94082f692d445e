"""The ground truth of two drives: their located changes, and the true pose of each frame."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from ..errors import PanochangeError
from ..io.atomic import StrPath
from ..io.dialect import get_meters_per_unit
from ..io.tables import Table, read_table, write_table
from ..results.located_changes import round_optional

TRUE_CHANGES_NAME = "true_changes.csv"
TRUE_POSES_NAME = "true_poses.csv"
_POSE_COLUMNS = ("longitude", "latitude", "gps_longitude", "gps_latitude")
_NUMBER_COLUMNS = (
    *("width_m", "height_m", "route_distance_m"),
    *("visible_frames_before", "visible_frames_after"),
)
_TEXT_COLUMNS = ("id", "kind", "class_before", "class_after", "name")
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True, kw_only=True)
class TrueChange:
    """One real change. None means unknown.

    Attributes:
        id: Unique within the dataset.
        longitude: WGS 84 degrees of the object's base, or of the center of a building's facade.
        latitude: WGS 84 degrees.
        kind: `added`, `removed` or `changed`.
        class_before: The semantic class at the earlier date.
        class_after: The semantic class at the later date.
        transient: Whether it is a vehicle or a person.
        name: What it is, such as "bench".
        width_m: The horizontal extent of the part that changed.
        height_m: The vertical extent of the part that changed.
        route_distance_m: The distance to the farther of the two routes.
        passed: Whether it is alongside both routes, and not beyond the end of one.
        visible_frames_before: The number of earlier frames with a clear view of its position.
        visible_frames_after: The same for the later frames.
        footprint: Its outline on the ground, in WGS 84 degrees.
    """

    id: str
    longitude: float
    latitude: float
    kind: str | None = None
    class_before: str | None = None
    class_after: str | None = None
    transient: bool = False
    name: str | None = None
    width_m: float | None = None
    height_m: float | None = None
    route_distance_m: float | None = None
    passed: bool = True
    visible_frames_before: float | None = None
    visible_frames_after: float | None = None
    footprint: shapely.Geometry | None = None


class TruePose(NamedTuple):
    """Where a frame was taken, and where its GPS receiver located it.

    Attributes:
        file: The image, relative to the dataset's directory.
        position_deg: The true WGS 84 longitude and latitude.
        gps_deg: The recorded longitude and latitude.
        heading_deg: The true bearing of the image's center.
        altitude_m: The camera's height above the street's origin.
    """

    file: str
    position_deg: tuple[float, float]
    gps_deg: tuple[float, float]
    heading_deg: float
    altitude_m: float


def has_true_changes(root: StrPath) -> bool:
    """Return whether the directory `root` holds the ground truth of located changes."""
    return Path(root, TRUE_CHANGES_NAME).is_file()


def write_drive_ground_truth(
    directory: Path, changes: Iterable[TrueChange], poses: Iterable[TruePose]
) -> None:
    """Write true_changes.csv and true_poses.csv into `directory`."""
    header = list(_serialize_change(TrueChange(id="", longitude=0, latitude=0)))
    rows = (list(_serialize_change(change).values()) for change in changes)
    write_table(directory / TRUE_CHANGES_NAME, header, rows)
    pose_rows = (
        [
            pose.file,
            *np.round([*pose.position_deg, *pose.gps_deg], 8).tolist(),
            *np.round([pose.heading_deg, pose.altitude_m], 3).tolist(),
        ]
        for pose in poses
    )
    pose_header = "file", *_POSE_COLUMNS, "heading_deg", "altitude_m"
    write_table(directory / TRUE_POSES_NAME, pose_header, pose_rows)


def read_true_changes(root: StrPath) -> list[TrueChange]:
    """Read true_changes.csv in the directory `root`. Only longitude and latitude are required."""
    optional = (*_TEXT_COLUMNS, *_NUMBER_COLUMNS, "transient", "passed", "footprint")
    columns = {name: [name.removesuffix("_m")] for name in optional}
    columns |= {"longitude": ["lon", "lng"], "latitude": ["lat"]}
    table = read_table(Path(root, TRUE_CHANGES_NAME), columns, ("longitude", "latitude"))
    for name, column in table.columns.items():
        is_unsigned = re.search(r"(?i)(?<![a-z])([sw]|south|west)(?![a-z])", column.title)
        if is_unsigned or (
            name.endswith("_m") and get_meters_per_unit(column, table.path) not in (None, 1)
        ):
            raise PanochangeError(
                f"{table.path}: has the column {column.title!r}; write signed degrees, and meters"
            )
    positions = table.parse_numbers("longitude", "latitude").tolist()
    numbers = table.parse_numbers("longitude", *_NUMBER_COLUMNS, allow_blank=True)[:, 1:].tolist()
    changes = []
    for row, (longitude, latitude) in enumerate(positions):
        if abs(longitude) > 180 or abs(latitude) > 90:
            raise table.build_error(row, f"{longitude:g}, {latitude:g} is not in WGS 84 degrees")
        width_m, height_m, distance_m, frames_before, frames_after = (
            None if np.isnan(value) else value for value in numbers[row]
        )
        change_id, kind, class_before, class_after, object_name = (
            table.get_cells(column)[row] or None for column in _TEXT_COLUMNS
        )
        if kind and kind.lower() not in ("added", "removed", "changed"):
            raise table.build_error(row, f"kind is {kind[:40]!r}; write added, removed or changed")
        wkt = table.get_cells("footprint")[row]
        if (footprint := shapely.from_wkt(wkt or None, on_invalid="ignore")) is None and wkt:
            raise table.build_error(row, "footprint is not valid WKT; correct it or leave it empty")
        changes.append(
            TrueChange(
                id=change_id or str(row + 1),
                longitude=longitude,
                latitude=latitude,
                kind=kind and kind.lower(),
                class_before=class_before,
                class_after=class_after,
                transient=_parse_boolean(table, "transient", row, default=False),
                name=object_name,
                width_m=width_m,
                height_m=height_m,
                route_distance_m=distance_m,
                passed=_parse_boolean(table, "passed", row, default=True),
                visible_frames_before=frames_before,
                visible_frames_after=frames_after,
                footprint=footprint,
            )
        )
    return changes


def read_gps_bias_deg(root: StrPath) -> np.ndarray:
    """Return the mean (2,) GPS error in longitude and latitude; zero without true_poses.csv."""
    if not (path := Path(root, TRUE_POSES_NAME)).exists():
        return np.zeros(2)
    degrees = read_table(path, dict.fromkeys(_POSE_COLUMNS, ()), _POSE_COLUMNS).parse_numbers(
        *_POSE_COLUMNS
    )
    return (degrees[:, 2:] - degrees[:, :2]).sum(axis=0) / max(len(degrees), 1)


def _serialize_change(change: TrueChange) -> dict[str, object]:
    return {
        "id": change.id,
        "longitude": round_optional(change.longitude, 8),
        "latitude": round_optional(change.latitude, 8),
        "kind": change.kind,
        "class_before": change.class_before,
        "class_after": change.class_after,
        "transient": change.transient,
        "name": change.name,
        "width_m": round_optional(change.width_m, 2),
        "height_m": round_optional(change.height_m, 2),
        "route_distance_m": round_optional(change.route_distance_m, 2),
        "passed": change.passed,
        "visible_frames_before": change.visible_frames_before,
        "visible_frames_after": change.visible_frames_after,
        "footprint": shapely.to_wkt(change.footprint, rounding_precision=7),
    }


def _parse_boolean(table: Table, column: str, row: int, default: bool) -> bool:
    cell = table.get_cells(column)[row]
    if cell and cell.lower() not in _BOOLEANS:
        raise table.build_error(row, f"{column} is {cell[:40]!r}; write true or false")
    return _BOOLEANS.get(cell.lower(), default)
