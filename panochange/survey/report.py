"""Writes report.html: one static page with its code and data, which loads images beside it."""

import base64
import json
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Template
from jinja2.utils import htmlsafe_json_dumps

from ..io.atomic import write_file_atomically
from ..labels import ALL_CLASSES, FOREGROUND_ORDER, TRANSIENT_CLASSES
from ..results.change_map import ChangeMap
from ..results.located_changes import COLUMNS, LocatedChange, serialize_properties
from .decisions import read_stored_decisions, select_latest_decisions, serialize_decision
from .store import compute_digest

logger = logging.getLogger(__name__)

REPORT_NAME = "report.html"
_OUTLINES_FORMAT_VERSION = 2  # version 1 had no `format_version`, and no reliable region classes
_PAGE_FILES = files(__package__) / "page"
_DECISIONS_PATTERN = re.compile(r'(?<=<script id="decisions" type="application/json">)[^<]*')
# The columns of pairs.csv that the page shows.
_PAIR_COLUMNS = (
    *("before", "after", "before_date", "after_date", "status", "note", "result"),
    *("longitude", "latitude", "x", "y", "bearing_deg", "north", "distance_m"),
    *("match_confidence", "regions", "valid_share", "changed_share", "lasting_share"),
    *(f"{name}_share" for name in ALL_CLASSES),
)


class PlanTile(NamedTuple):
    """A top view of a part of a scan, which the report draws as the map's background.

    Attributes:
        image: The image's path, relative to the survey's directory, with forward slashes.
        corners: The top left, top right and bottom left corners, each as WGS 84 longitude and
            latitude, or as x and y in meters if the survey has no geographic positions.
    """

    image: str
    corners: Sequence[Sequence[float]]


def write_report(
    output_directory: Path,
    title: str,
    rows: Sequence[Mapping[str, Any]],
    unpaired: Iterable[Sequence[Any]],
    changes: Sequence[LocatedChange] = (),
    plan_tiles: Iterable[PlanTile] = (),
) -> None:
    """Write or replace report.html. User text reaches the page only as JSON.

    Args:
        output_directory: The survey's directory. Its review.json is included, if it has one.
        title: The page's heading.
        rows: The rows of pairs.csv, in route order. Only `before` and `status` are required.
        unpaired: The drive, name, error flag, reason, longitude and latitude of each unpaired file.
        changes: The located changes, most important first.
        plan_tiles: The background of the map.
    """
    pair_ids = _compute_item_ids("p", [(row["before"], row.get("after")) for row in rows])
    unpaired = list(unpaired)
    file_ids = _compute_item_ids("f", [(f"{file[0]}/{file[1]}", None) for file in unpaired])
    data = {
        "title": title,
        "survey_id": _compute_survey_id(title, rows),
        "classes": FOREGROUND_ORDER[::-1],
        "transient_classes": TRANSIENT_CLASSES,
        "pairs": {
            "columns": ("id", *_PAIR_COLUMNS),
            "rows": [
                (pair_id, *map(row.get, _PAIR_COLUMNS))
                for pair_id, row in zip(pair_ids, rows, strict=True)
            ],
        },
        "unpaired": {
            "columns": ("id", "drive", "before", "is_error", "note", "longitude", "latitude"),
            "rows": [(file_id, *file) for file_id, file in zip(file_ids, unpaired, strict=True)],
        },
        "changes": {
            "columns": (*COLUMNS, "observations"),
            "rows": [_serialize_change(change) for change in changes],
        },
        "plan_tiles": [
            {"image": image, "corners": [list(map(float, corner)) for corner in corners]}
            for image, corners in plan_tiles
        ],
    }
    page = Template(_read_page_file("report.html.jinja"), autoescape=True).render(
        title=title,
        style=_read_page_file("report.css"),
        import_map=_encode_json(_build_import_map()),
        data=_encode_json(data),
        decisions=_encode_stored_decisions(output_directory),
    )
    _write_text(output_directory / REPORT_NAME, page)


def update_report_decisions(output_directory: Path) -> None:
    """Replace the decisions in an existing report.html with those of the survey's review.json."""
    path, decisions = output_directory / REPORT_NAME, _encode_stored_decisions(output_directory)
    page = path.read_text("utf-8", errors="replace") if path.is_file() else ""
    page, replacement_count = _DECISIONS_PATTERN.subn(lambda _: decisions, page, count=1)
    if replacement_count:
        _write_text(path, page)
    else:
        logger.warning("%s is missing or outdated; run the survey again to write it", path)


def write_outlines(result_directory: Path, change_map: ChangeMap) -> None:
    """Write a pair's regions for the report. A page on disk can load a script, but not JSON.

    Args:
        result_directory: The directory that `change_map` was saved in.
        change_map: The result, at its stored size.
    """
    outlines = {
        "format_version": _OUTLINES_FORMAT_VERSION,
        "size": change_map.mask.shape[::-1],
        "wraps": bool(change_map.camera.wraps),
        "regions": [
            {
                "rings": region.outline,
                "share": round(region.area_px / change_map.mask.size, 7),
                "class": region.class_name,
                "kind": region.kind,
            }
            for region in change_map.regions
        ],
    }
    _write_text(result_directory / "outlines.js", f"showOutlines({_encode_json(outlines)})")


def _serialize_change(change: LocatedChange) -> tuple[Any, ...]:
    observations = [
        {"result": item.result, "box": [round(float(value), 4) for value in item.box]}
        for item in change.observations
    ]
    return *serialize_properties(change).values(), observations


def _compute_item_ids(prefix: str, keys: Iterable[tuple[str, str | None]]) -> list[str]:
    """Return a distinct link id for each (name, partner). The partner only separates equal names.

    A pending pair's partner is provisional, so it must not enter the id otherwise.
    """
    ids: dict[str, None] = {}
    for index, (name, partner) in enumerate(keys):
        candidates = (name, (name, partner), (name, index))
        hashed = (prefix + compute_digest(candidate)[:11] for candidate in candidates)
        ids[next(item_id for item_id in hashed if item_id not in ids)] = None
    return list(ids)


def _compute_survey_id(title: str, rows: Sequence[Mapping[str, Any]]) -> str:
    """Return an id that survives a rerun with other settings, and a move of the directory.

    By it the page tells its own orphaned decisions from other surveys' in the browser's storage.
    """
    first_row = min(rows, key=lambda row: row["before"], default={})
    return compute_digest([title, *map(first_row.get, ("before", "before_date", "latitude"))])


def _build_import_map() -> dict[str, dict[str, str]]:
    """Return the page's ES modules as data URLs, since a page on disk cannot import files."""
    imports = {}
    for name in sorted(file.name for file in _PAGE_FILES.iterdir() if file.name.endswith(".js")):
        # A data URL has no base for relative specifiers, so they become bare ones.
        source = _read_page_file(name).replace(' from "./', ' from "page/')
        encoded = base64.b64encode(f"{source}//# sourceURL={name}".encode()).decode()
        imports[f"page/{name}"] = f"data:text/javascript;base64,{encoded}"
    return {"imports": imports}


def _encode_stored_decisions(output_directory: Path) -> str:
    latest = select_latest_decisions(read_stored_decisions(output_directory))
    return _encode_json([serialize_decision(decision) for decision in latest.values()])


def _encode_json(value: object) -> str:
    """Return compact ASCII JSON without `<`, so that it cannot end a script element."""
    return htmlsafe_json_dumps(value, json.dumps, separators=(",", ":"), allow_nan=False)


def _read_page_file(name: str) -> str:
    return (_PAGE_FILES / name).read_text("utf-8")


def _write_text(path: Path, text: str) -> None:
    with write_file_atomically(path, overwrite=True) as temporary_path:
        temporary_path.write_text(text, "utf-8", errors="replace")
