"""Positions in JSON: GeoJSON, Mapillary's formats, and one sidecar file per image."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...errors import PanochangeError
from ...io.tables import format_cell, read_table_text
from .frames import DriveFrame

type Record = dict[str, str]

JSON_SUFFIXES = (".geojson", ".json")
_STRUCTURE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


def read_records(path: Path) -> tuple[list[Record], str | None]:
    """Read a FeatureCollection, a list of objects, or an object with such a list under "data".

    Returns:
        Each object as cells by title, and the coordinate system that the file names, if any.
    """
    try:
        content = json.loads(read_table_text(path))
        if isinstance(content, list):
            content = {"data": content}
        items = content["features" if "features" in content else "data"]
        # RFC 7946 removed "crs", but QGIS still writes it for projected layers.
        crs = (content.get("crs") or {}).get("properties", {}).get("name")
        return [record for item in items if (record := _convert_item(item))], crs
    except _STRUCTURE_ERRORS as error:
        raise PanochangeError(
            f"{path}: is not a GeoJSON FeatureCollection of points, or a JSON list with one "
            f"object per image ({type(error).__name__}: {error}); export it again"
        ) from error


def find_sidecar(frame: DriveFrame) -> Path | None:
    """Return the JSON file that is named after an image, if there is one."""
    stem = frame.path.rpartition(".")[0]
    names = (f"{stem}.json", f"{frame.path}.json", f"{frame.path}.supplemental-metadata.json")
    return next((Path(name) for name in names if os.path.isfile(name)), None)  # noqa: PTH113


def read_sidecar(path: Path) -> Record:
    """Return the cells of a file that holds one JSON object."""
    try:
        return _convert_item(json.loads(read_table_text(path)))
    except _STRUCTURE_ERRORS as error:
        raise PanochangeError(f"{path}: is not a JSON object ({error}); export it again") from error


def _convert_item(item: dict[str, Any]) -> Record:
    """Return an object's cells, or none if its geometry is not a point, such as a route."""
    values = {key: value for key, value in item.items() if key != "properties"}
    values |= item.get("properties") or {}
    values.pop("geoDataExif", None)  # Google Takeout's copy of geoData
    # Mapillary's computed values are refined by structure from motion.
    for key in ("geometry", "compass_angle", "altitude"):
        if (value := values.pop(f"computed_{key}", None)) is not None:
            values[key] = value
    if heading := values.pop("MAPCompassHeading", None):
        is_true = heading.get("TrueHeading") is not None
        values["heading"] = heading.get("TrueHeading" if is_true else "MagneticHeading")
        values["heading_ref"] = "true" if is_true else "magnetic"
    coordinates = (values.pop("geometry", None) or {}).get("coordinates")
    if coordinates and isinstance(coordinates[0], list):
        return {}
    record = dict(_flatten(values))
    if coordinates:
        titles = ("geometry:longitude", "geometry:latitude", "altitude")
        record |= zip(titles, map(format_cell, coordinates), strict=False)
    return record


def _flatten(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif value is not None and not isinstance(value, list):
            yield prefix + key, format_cell(value)
