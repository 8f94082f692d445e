"""Located changes: one record per real change, and their GeoJSON, CSV and crop files."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np

from ..errors import PanochangeError
from ..io.atomic import StrPath, write_file_atomically
from ..io.images import write_image
from ..io.tables import write_table
from ..io.versioning import check_format_version

FORMAT_VERSION = 1
GEOJSON_NAME = "located_changes.geojson"
CSV_NAME = "located_changes.csv"
CROPS_DIRECTORY = "crops"
CROP_SIZE_PX = 192
_CROP_SCALE = 1.8  # the crop's side, relative to the longer side of the box
_MIN_CROP_SOURCE_PX = 48

# Left, top, right and bottom, in an image whose sides have length 1. Across the seam of a
# panorama, right exceeds 1.
type Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Observation:
    """A change as one pair shows it.

    Attributes:
        result: The pair's result directory, as in the `result` column of pairs.csv.
        frame_before: The name of the pair's earlier frame.
        frame_after: The name of the pair's later frame.
        box: The bounding box of its region in the result's previews.
    """

    result: str
    frame_before: str
    frame_after: str
    box: Box


@dataclass(frozen=True, kw_only=True)
class LocatedChange:
    """One real change, however many frames or tiles show it. None means unknown.

    Attributes:
        id: Stable when the survey is resumed or repeated; see `compute_change_id`.
        kind: `added`, `removed` or `changed`.
        class_before: The semantic class at the earlier date.
        class_after: The semantic class at the later date.
        transient: Whether it is a vehicle, a person, or anything that moved during a drive.
        longitude: WGS 84 degrees.
        latitude: WGS 84 degrees.
        position_error_m: The expected horizontal error, relative to the input's positions.
        width_m: The horizontal size.
        height_m: The vertical size.
        confidence: From 0 to 1.
        observation_count: The number of frames or viewpoints that show it.
        source: `photos`, `scans` or `both`.
        review: A reviewer's decision, `confirmed` or `rejected`.
        review_note: A reviewer's text.
        crop_before: The earlier date's crop, relative to the survey's directory.
        crop_after: The later date's crop.
        observations: The pairs that show it, best first.
        xyz: The position in the input's own coordinates, for scans.
    """

    id: str
    kind: str
    class_before: str | None = None
    class_after: str | None = None
    transient: bool = False
    longitude: float | None = None
    latitude: float | None = None
    position_error_m: float | None = None
    width_m: float | None = None
    height_m: float | None = None
    confidence: float = 1.0
    observation_count: int = 1
    source: Literal["photos", "scans", "both"] = "photos"
    review: Literal["confirmed", "rejected"] | None = None
    review_note: str | None = None
    crop_before: str | None = None
    crop_after: str | None = None
    observations: tuple[Observation, ...] = ()
    xyz: tuple[float, float, float] | None = None


def compute_change_id(*keys: str | int) -> str:
    """Return a 12-character id from values that identify a change in every run.

    The id starts with a letter, so that a spreadsheet never reads it as a number.
    """
    return "c" + hashlib.sha256(json.dumps(keys).encode()).hexdigest()[:11]


def sort_by_importance(changes: Iterable[LocatedChange]) -> list[LocatedChange]:
    """Return lasting changes before transient ones, each by descending confidence and size."""

    def get_sort_key(change: LocatedChange) -> tuple[bool, float, str]:
        area_m2 = (change.width_m or 1.0) * (change.height_m or 1.0)
        return change.transient, -change.confidence * (1 + min(area_m2, 100.0)) ** 0.1, change.id

    return sorted(changes, key=get_sort_key)


def round_optional(value: float | None, digit_count: int) -> float | None:
    """Return a rounded Python float, or None for None."""
    return None if value is None else round(float(value), digit_count)


def serialize_properties(change: LocatedChange) -> dict[str, Any]:
    """Return the flat properties of a change: its CSV row, and its GeoJSON properties."""
    best = change.observations[0] if change.observations else None
    x, y, z = change.xyz or (None, None, None)
    return {
        "id": change.id,
        "kind": str(change.kind),
        "class_before": change.class_before,
        "class_after": change.class_after,
        "transient": bool(change.transient),
        "longitude": round_optional(change.longitude, 7),
        "latitude": round_optional(change.latitude, 7),
        "position_error_m": round_optional(change.position_error_m, 2),
        "width_m": round_optional(change.width_m, 2),
        "height_m": round_optional(change.height_m, 2),
        "confidence": round_optional(change.confidence, 3),
        "observation_count": int(change.observation_count),
        "source": change.source,
        "review": change.review,
        "review_note": change.review_note,
        "frame_before": best and best.frame_before,
        "frame_after": best and best.frame_after,
        "result": best and best.result,
        "crop_before": change.crop_before,
        "crop_after": change.crop_after,
        "x": round_optional(x, 3),
        "y": round_optional(y, 3),
        "z": round_optional(z, 3),
    }


COLUMNS = tuple(serialize_properties(LocatedChange(id="", kind="")))


def serialize_feature(change: LocatedChange) -> dict[str, Any]:
    """Return a GeoJSON feature. Nested values are foreign members, which GIS programs skip."""
    properties = serialize_properties(change)
    point = {"type": "Point", "coordinates": [properties["longitude"], properties["latitude"]]}
    return {
        "type": "Feature",
        "geometry": None if change.latitude is None else point,
        "properties": properties,
        "observations": [
            {
                "result": observation.result,
                "frame_before": observation.frame_before,
                "frame_after": observation.frame_after,
                "box": [round(float(value), 4) for value in observation.box],
            }
            for observation in change.observations
        ],
    }


def deserialize_feature(feature: dict[str, Any]) -> LocatedChange:
    """Return the change of a `serialize_feature` result. Only `id` and `kind` are required."""
    properties = feature["properties"]
    longitude, latitude = (
        feature["geometry"]["coordinates"][:2] if feature["geometry"] else 2 * [None]
    )
    return LocatedChange(
        id=properties["id"],
        kind=properties["kind"],
        class_before=properties.get("class_before"),
        class_after=properties.get("class_after"),
        transient=properties.get("transient", False),
        longitude=longitude,
        latitude=latitude,
        position_error_m=properties.get("position_error_m"),
        width_m=properties.get("width_m"),
        height_m=properties.get("height_m"),
        confidence=properties.get("confidence", 1.0),
        observation_count=properties.get("observation_count", 1),
        source=properties.get("source", "photos"),
        review=properties.get("review"),
        review_note=properties.get("review_note"),
        crop_before=properties.get("crop_before"),
        crop_after=properties.get("crop_after"),
        observations=tuple(
            Observation(
                item["result"], item["frame_before"], item["frame_after"], tuple(item["box"])
            )
            for item in feature.get("observations", ())
        ),
        xyz=None
        if properties.get("x") is None
        else (properties["x"], properties["y"], properties["z"]),
    )


def write_feature_collection(path: StrPath, features: Iterable[dict[str, Any]]) -> None:
    """Write or replace a versioned GeoJSON file atomically, with one feature per line."""
    lines = ",\n".join(json.dumps(feature, allow_nan=False) for feature in features)
    header = f'"type": "FeatureCollection", "format_version": {FORMAT_VERSION}'
    with write_file_atomically(path, overwrite=True) as temporary_path:
        temporary_path.write_text(f'{{{header}, "features": [\n{lines}\n]}}\n', "utf-8")


def write_located_changes(output_directory: StrPath, changes: Sequence[LocatedChange]) -> None:
    """Write or replace located_changes.geojson and located_changes.csv, in the given order."""
    write_feature_collection(Path(output_directory, GEOJSON_NAME), map(serialize_feature, changes))
    rows = (list(serialize_properties(change).values()) for change in changes)
    write_table(Path(output_directory, CSV_NAME), COLUMNS, rows, overwrite=True)


def read_located_changes(path: StrPath) -> list[LocatedChange]:
    """Read a located_changes.geojson, given the file or the survey's directory.

    Raises:
        PanochangeError: If the file is missing, damaged, or from a later release.
    """
    path = Path(path, GEOJSON_NAME) if Path(path).is_dir() else Path(path)
    try:
        collection = json.loads(path.read_bytes())
        check_format_version(collection, path, FORMAT_VERSION)
        return [deserialize_feature(feature) for feature in collection["features"]]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise PanochangeError(
            f"{path}: cannot be read as located changes ({error}); run the survey again"
        ) from error


def extract_crop(rgb: np.ndarray, box: Box, wraps: bool) -> np.ndarray:
    """Return a uint8 (CROP_SIZE_PX, CROP_SIZE_PX, 3) crop around a box, with context.

    Args:
        rgb: The uint8 (H, W, 3) image.
        box: The region to show.
        wraps: Whether the image's left and right edges join.
    """
    height, width = rgb.shape[:2]
    left, top, right, bottom = np.multiply(box, (width, height, width, height))
    side_px = max(_CROP_SCALE * max(right - left, bottom - top), _MIN_CROP_SOURCE_PX)
    side_px = round(min(side_px, height, width))
    first_row = int(np.clip((top + bottom - side_px) / 2, 0, height - side_px))
    first_column = round((left + right - side_px) / 2)
    if not wraps:
        first_column = int(np.clip(first_column, 0, width - side_px))
    columns = np.arange(first_column, first_column + side_px)
    crop = rgb[first_row : first_row + side_px].take(columns, axis=1, mode="wrap")
    interpolation = cv2.INTER_AREA if side_px > CROP_SIZE_PX else cv2.INTER_CUBIC
    return cv2.resize(crop, (CROP_SIZE_PX, CROP_SIZE_PX), interpolation=interpolation)


def write_crop(
    output_directory: StrPath, change_id: str, date: Literal["before", "after"], rgb: np.ndarray
) -> str:
    """Write a uint8 (h, w, 3) crop, and return the value for `crop_before` or `crop_after`.

    Args:
        output_directory: The survey's directory.
        change_id: The change's ID, which starts the file name.
        date: The date that the crop shows.
        rgb: The crop.
    """
    name = f"{CROPS_DIRECTORY}/{change_id}-{date}.jpg"
    with write_file_atomically(Path(output_directory, name), overwrite=True) as temporary_path:
        write_image(temporary_path, rgb)
    return name
