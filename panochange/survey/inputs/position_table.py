"""A drive's table of positions and orientations."""

import logging
import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pyproj import CRS
from scipy.spatial.transform import Rotation

from ...errors import PanochangeError
from ...geometry.geodesy import compute_azimuths, transform_to_wgs84
from ...geometry.pose import OPENCV_FROM_CAMERA
from ...io.dialect import (
    XYZ_ALIASES,
    get_degrees_per_unit,
    get_meters_per_unit,
    parse_number,
    parse_title,
    resolve_columns,
)
from ...io.tables import Table, build_missing_column_error, read_table
from ..options import Sources
from .angles import parse_angle
from .coordinates import (
    SWAPPED,
    build_missing_crs_error,
    check_area_of_use,
    check_degrees,
    parse_crs,
    transform_datum,
)
from .dates import parse_date_column
from .frames import GpsFix, validate_position
from .json_records import JSON_SUFFIXES, Record, read_records

logger = logging.getLogger(__name__)

_GEOGRAPHIC, _PROJECTED = ("longitude", "latitude"), ("x", "y")
_QUATERNION, _INTRINSICS = ("qw", "qx", "qy", "qz"), ("fx", "fy", "cx", "cy")
_HEMISPHERE_SUFFIXES = ("ref", "dir", "direction", "hem", "hemisphere", "ns", "ew")
POSITION_ALIASES = {
    "file": (
        *("sourcefile", "filename", "filepath", "path", "imagename", "imagefile", "imagefilename"),
        *("imagepath", "image", "img", "photo", "picture", "photoname", "stem", "panorama", "pano"),
        *("panoramaname", "panoname", "panoid", "panoramaid", "frame", "name", "imageid", "id"),
    ),
    "longitude": ("lon", "lng", "long"),
    "latitude": ("lat",),
    "longitude_ref": (
        "ew",
        *(a + b for a in ("longitude", "lon", "lng", "long") for b in _HEMISPHERE_SUFFIXES),
    ),
    "latitude_ref": ("ns", *(a + b for a in ("latitude", "lat") for b in _HEMISPHERE_SUFFIXES)),
    **XYZ_ALIASES,
    "heading": (
        *("compassangle", "gpsimgdirection", "azimuth", "azimut", "bearing", "yaw", "hdg"),
        *("imagedirection", "viewdirection", "cameradirection", "direction"),
    ),
    "heading_ref": ("gpsimgdirectionref", "directionref", "bearingref", "northref"),
    **dict.fromkeys(("pitch", "roll", *_QUATERNION, *_INTRINSICS), ()),
    "camera_height": ("heightaboveground", "groundleveloffset"),
    "image_width": ("width",),  # shows that a column `height` is not an altitude
    "datum": ("gpsmapdatum",),
    "date": ("datetime", "datetimeoriginal", "capturedat", "capturetime", "timestamp", "time"),
}
_DISPENSABLE = ("z", "pitch", "roll", "camera_height", "image_width", "datum", "date")
_MISSING_VALUES = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "no fix", "unknown"}
_PLAIN_NUMBERS = re.compile(r"(?:(?:-?[\d.,]++)?+\n)*+")
_ALTITUDE_SUFFIX = re.compile(r"\s*m( above sea level)?$", re.IGNORECASE)
_MAX_MEDIAN_TILT_DEG = 60
_MIN_FOCAL_LENGTH_PX = 16


class PositionRow(NamedTuple):
    """A row's file name as written, its fix, and a pinhole camera's fx, fy, cx and cy."""

    file: str
    fix: GpsFix
    intrinsics: tuple[float, float, float, float] | None


def read_positions(path: Path, sources: Sources = Sources()) -> list[PositionRow]:  # noqa: B008
    """Read a CSV file, a workbook or a JSON file, with the `crs`, `columns` and `north` given."""
    columns = select_overrides(sources, POSITION_ALIASES)
    if path.suffix.lower() not in JSON_SUFFIXES:
        table = read_table(path, POSITION_ALIASES, ["file"], columns, _DISPENSABLE)
        return _parse_table(table, sources)
    records, file_crs = read_records(path)
    return parse_records(path, records, sources, file_crs)


def parse_records(
    path: Path, records: list[Record], sources: Sources, file_crs: str | None = None
) -> list[PositionRow]:
    """Parse the JSON objects from `path`, whose own coordinate system is `file_crs`."""
    titles = list(dict.fromkeys(title for record in records for title in record))
    columns = select_overrides(sources, POSITION_ALIASES)
    if "geometry:longitude" in titles:  # it takes precedence over properties
        columns += [f"{axis}=geometry:{axis}" for axis in _GEOGRAPHIC] + ["x=", "y="]
    resolved = resolve_columns(titles, POSITION_ALIASES, path, columns, _DISPENSABLE)
    if "file" not in resolved:
        raise build_missing_column_error(path, titles, ["file"])
    rows = [[record.get(title, "") for title in titles] for record in records]
    table = Table(path, titles, resolved, rows, list(range(1, len(rows) + 1)), row_label="item")
    return _parse_table(table, sources, file_crs)


def select_overrides(sources: Sources, aliases: dict) -> list[str]:
    """Return the entries of `sources.columns` that apply to a table with these canonical names."""
    return [entry for entry in sources.columns if entry.split("=")[0].strip().lower() in aliases]


def _parse_table(table: Table, sources: Sources, file_crs: str | None = None) -> list[PositionRow]:
    _check_file_column(table)
    crs = file_crs or sources.crs
    system = parse_crs(table.path, crs) if crs else None
    axes = _select_axes(table, system)
    values = _parse_columns(table, [*axes, "heading"])
    xy, headings_deg = _apply_hemispheres(table, axes, values[:, :2]), values[:, 2]
    is_given = np.isfinite(xy).all(axis=1) & xy.any(axis=1)
    if not is_given.any():
        raise PanochangeError(f"{table.path}: has no row with a position; fill in the coordinates")
    # Longitudes and latitudes stay as they are if a projected `crs` is for the other drive.
    if system and system.is_projected and axes == _GEOGRAPHIC and np.abs(xy[is_given]).max() <= 360:
        system = None
    xy *= [_get_unit_scale(table, axis, system) for axis in axes]
    degrees = xy.copy()
    degrees[is_given] = _transform_coordinates(table, xy, is_given, axes, system)

    angles_deg = _parse_orientations(table, axes, headings_deg)
    # A GIS that reprojects a layer leaves its attributes as they are.
    default_north = "grid" if system and system.is_projected and not file_crs else "true"
    norths = np.array(_parse_north_references(table, sources.north, default_north))
    if system and system.is_projected:
        is_grid = is_given & (norths == "grid")
        grid_north = transform_to_wgs84(xy[is_grid] + (0, 1), system)
        angles_deg[is_grid, 0] += compute_azimuths(degrees[is_grid], grid_north)
    elif "grid" in norths:
        logger.warning("%s: has no projected coordinates; grid north is read as true", table.path)
    angles_deg[:, 0] %= 360
    return _build_rows(table, axes, degrees, angles_deg, norths == "magnetic")


def _build_rows(
    table: Table,
    axes: tuple[str, str],
    degrees: np.ndarray,
    angles_deg: np.ndarray,
    is_magnetic: np.ndarray,
) -> list[PositionRow]:
    """Combine the coordinates (N, 2) and the angles (N, 3) with the remaining columns."""
    title = table.columns["date"].title if "date" in table else ""
    holds_dates = bool(re.search(r"date|captured.?at|unix|epoch", title, re.IGNORECASE))
    dates, times_s = parse_date_column(table.get_cells("date"), holds_dates)
    headings, pitches, rolls, heights, camera_heights = (
        np.where(np.isnan(values), np.array(None), values).tolist()
        for values in (
            *angles_deg.T,
            *(_parse_heights(table, axes, n) for n in ("z", "camera_height")),
        )
    )
    absent_reasons = ["has no position in the table"] * len(table)
    longitudes, latitudes, reasons = zip(
        *map(validate_position, *degrees.T.tolist(), absent_reasons, strict=True), strict=True
    )
    norths = ["magnetic" if value else "true" for value in is_magnetic.tolist()]
    fields = (  # in the order of GpsFix
        *(longitudes, latitudes, headings, dates, norths, reasons, heights, pitches, rolls),
        *(times_s, [False] * len(table), camera_heights),
    )
    fixes = map(GpsFix._make, zip(*fields, strict=True))
    rows = zip(table.get_cells("file"), fixes, _parse_intrinsics(table, axes), strict=True)
    return list(map(PositionRow._make, rows))


def _check_file_column(table: Table) -> None:
    """Refuse a column such as `id` as the file name if another column holds image names."""
    title = table.columns["file"].title
    if title.lower() not in ("id", "name", "frame") or not table.rows:
        return
    is_image_name = re.compile(r"(?!http).*\.(jpe?g|png|tiff?|heic|webp)", re.IGNORECASE).fullmatch
    if is_image_name(table.get_cells("file")[0]):
        return
    for other_title, cell in zip(table.titles, table.rows[0], strict=False):
        if is_image_name(cell):
            logger.info("%s: the file names are in %r, not %r", table.path, other_title, title)
            index = table.titles.index(other_title)
            table.columns["file"] = table.columns["file"]._replace(index=index, title=other_title)
            return


def _select_axes(table: Table, system: CRS | None) -> tuple[str, str]:
    choices = [_GEOGRAPHIC, _PROJECTED][:: -1 if system and system.is_projected else 1]
    for axes in choices:
        if all(axis in table for axis in axes):
            return axes
    axes = max(choices, key=lambda pair: sum(axis in table for axis in pair))
    missing = [axis for axis in axes if axis not in table]
    raise build_missing_column_error(table.path, table.titles, missing)


def _parse_columns(table: Table, names: list[str]) -> np.ndarray:
    """Return float64 (rows, names) from numbers and angles, with NaN for missing values."""
    angles = {}
    for name_index, name in enumerate(names):
        cells = table.get_cells(name)
        if _PLAIN_NUMBERS.fullmatch("\n".join([*cells, ""])):
            continue
        for row_index, cell in enumerate(cells):
            if cell.lower() in _MISSING_VALUES:
                cells[row_index] = ""
            elif not parse_number(cell) and (angle := parse_angle(cell)):
                if name_index < 2 and angle.hemisphere in (("N", "S"), ("E", "W"))[name_index]:
                    raise table.build_error(row_index, f"{SWAPPED}: {name} is {cell!r}; swap them")
                angles[row_index, name_index], cells[row_index] = angle.degrees, ""
        is_text = not any(map(parse_number, cells))
        if name == "heading" and is_text and any(cells):  # such as forward and backward
            _ignore_columns(table, [name], "holds text")
        else:
            table.set_cells(name, cells)
    values = table.parse_numbers(*names, allow_blank=True)
    for index, degrees in angles.items():
        values[index] = degrees
    return values


def _parse_optional_columns(table: Table, axes: tuple[str, str], names: list[str]) -> np.ndarray:
    """Return float64 (rows, names), which is all NaN if a column is absent or invalid."""
    if all(name in table for name in names):
        try:
            return _parse_columns(table, [*axes, *names])[:, 2:]
        except PanochangeError as error:
            logger.warning("%s. The column is ignored", error)
    return np.full((len(table), len(names)), np.nan)


def _ignore_columns(table: Table, names: list[str], cause: str) -> None:
    titles = ", ".join(table.columns.pop(name).title for name in names if name in table)
    logger.warning("%s: %s is ignored, because it %s", table.path, titles, cause)


def _apply_hemispheres(table: Table, axes: tuple[str, str], xy: np.ndarray) -> np.ndarray:
    """Negate the values that a title or a reference column puts in the south or the west."""
    for axis, values, hemisphere in zip(axes, xy.T, ("west", "south"), strict=True):
        column = table.columns[axis]
        words = set(re.findall("[a-z]+", column.unit)) | set(parse_title(column.title)[0])
        stated = {word[0] for word in words if re.fullmatch("[nsew]|north|south|east|west", word)}
        # A column without a positive value is signed already.
        if stated == {hemisphere[0]} and (values > 0).any():
            values *= -1
        if f"{axis}_ref" in table:
            references = table.get_cells(f"{axis}_ref")
            is_negative = [cell.lower() in (hemisphere, hemisphere[0]) for cell in references]
            values[is_negative] = -np.abs(values[is_negative])
    return xy


def _get_unit_scale(table: Table, axis: str, system: CRS | None) -> float:
    """Return the factor from a coordinate column's unit to that of `system`, or to degrees."""
    column = table.columns[axis]
    if system and system.is_projected:
        try:
            meters = get_meters_per_unit(column, table.path)
        except PanochangeError:  # a remark such as (RD)
            return 1.0
        scale = meters / system.axis_info[0].unit_conversion_factor if meters else 1.0
        return 1.0 if math.isclose(scale, 1, rel_tol=1e-5) else scale  # "ft" may be US survey feet
    if re.fullmatch(r"m|met(er|re)s?|ft|feet", column.unit):
        raise build_missing_crs_error(table.path, f"are in {column.unit}")
    return get_degrees_per_unit(column)


def _transform_coordinates(
    table: Table, xy: np.ndarray, is_given: np.ndarray, axes: tuple[str, str], system: CRS | None
) -> np.ndarray:
    """Return the WGS 84 coordinates of the rows of `xy` (N, 2) that `is_given` selects."""
    xy = xy[is_given]
    if system:
        check_area_of_use(table.path, xy, system)
        return transform_to_wgs84(xy, system)
    check_degrees(table.path, xy, may_be_meters=axes == _PROJECTED)
    datums = table.get_cells("datum")
    if "datum" not in table or any(cell[:1].isdigit() for cell in datums):  # German for date
        return xy
    selected = np.array(datums)[is_given].tolist()
    return np.array([transform_datum(x, y, d) for (x, y), d in zip(xy, selected, strict=True)])


def _parse_orientations(
    table: Table, axes: tuple[str, str], headings_deg: np.ndarray
) -> np.ndarray:
    """Return heading, pitch and roll (N, 3) in degrees. A quaternion takes precedence."""
    if set(headings_deg[headings_deg < 0].tolist()) == {-1}:  # the marker of an invalid heading
        headings_deg[headings_deg == -1] = np.nan
    tilts = [_parse_optional_columns(table, axes, [name]) for name in ("pitch", "roll")]
    angles_deg = np.column_stack([headings_deg, *tilts])
    for name, values in zip(("heading", "pitch", "roll"), angles_deg.T, strict=True):
        values *= get_degrees_per_unit(table.columns[name]) if name in table else 1
    angles_deg[np.abs(angles_deg) > 360] = np.nan
    angles_deg[:, 1:] = (angles_deg[:, 1:] + 180) % 360 - 180
    if _is_tilted(angles_deg):
        _ignore_columns(table, ["pitch", "roll"], "is not near 0 for an upright camera")
        angles_deg[:, 1:] = np.nan
    quaternions = _parse_optional_columns(table, axes, list(_QUATERNION))
    is_valid = np.linalg.norm(quaternions, axis=1) > 0
    if is_valid.any():
        rotations = Rotation.from_quat(quaternions[is_valid], scalar_first=True)
        rotations *= Rotation.from_matrix(OPENCV_FROM_CAMERA)
        euler_deg = rotations.as_euler("ZXY", degrees=True, suppress_warnings=True) * (-1, 1, 1)
        if _is_tilted(euler_deg):
            cause = "is not camera-to-world with x right, y down and z forward"
            _ignore_columns(table, list(_QUATERNION), cause)
        else:
            angles_deg[is_valid] = euler_deg
    return angles_deg


def _is_tilted(angles_deg: np.ndarray) -> bool:
    """Return whether most rows of heading, pitch and roll (N, 3) are far from upright."""
    return bool((np.abs(angles_deg[:, 1:]) > _MAX_MEDIAN_TILT_DEG).any(axis=1).mean() > 0.5)


def _parse_north_references(table: Table, north: str | None, default: str) -> list[str]:
    """Return "true", "grid" or "magnetic" for each row."""
    if north:
        return [north] * len(table)
    by_initial = {"t": "true", "g": "grid", "m": "magnetic"}
    title = table.columns["heading"].title.lower() if "heading" in table else ""
    stated = re.search(r"true|grid|magnetic|(?<![a-z])mag(?![a-z])", title)
    default = by_initial[stated[0][0]] if stated else default
    if "heading_ref" not in table:
        return [default] * len(table)
    return [by_initial.get(cell[:1].lower(), default) for cell in table.get_cells("heading_ref")]


def _parse_heights(table: Table, axes: tuple[str, str], name: str) -> np.ndarray:
    """Return a column of heights (N,) in meters."""
    column = table.columns.get(name)
    if not column or (name == "z" and "image_width" in table and "height" in column.title.lower()):
        return np.full(len(table), np.nan)
    table.set_cells(name, [_ALTITUDE_SUFFIX.sub("", cell) for cell in table.get_cells(name)])
    try:
        meters = get_meters_per_unit(column, table.path) or 1.0
    except PanochangeError:  # a remark such as (NAP)
        meters = 1.0
    return _parse_optional_columns(table, axes, [name])[:, 0] * meters


def _parse_intrinsics(
    table: Table, axes: tuple[str, str]
) -> list[tuple[float, float, float, float] | None]:
    intrinsics = _parse_optional_columns(table, axes, list(_INTRINSICS))
    is_given = np.isfinite(intrinsics).all(axis=1) & intrinsics.any(axis=1)
    if (intrinsics[is_given, :2] < _MIN_FOCAL_LENGTH_PX).any():
        _ignore_columns(table, list(_INTRINSICS), "is not in pixels")
        is_given[:] = False
    if not is_given.any():
        return [None] * len(table)
    return [
        (fx, fy, cx, cy) if given else None
        for (fx, fy, cx, cy), given in zip(intrinsics.tolist(), is_given, strict=True)
    ]
