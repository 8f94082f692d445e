"""Review decisions: their file format, and their effect on located changes.

The report exports this format, and a survey stores it in review.json. A file is a log: merging
two is their union, and for each property of a change the latest decision is in effect.
"""

import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ..errors import PanochangeError
from ..io.atomic import StrPath, write_file_atomically
from ..io.versioning import check_format_version
from ..results.located_changes import LocatedChange

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
DECISIONS_NAME = "review.json"
# The properties of a located change that a decision can set, with the types of their values.
_VALUE_TYPES = {
    "review": str | None,
    "review_note": str | None,
    "class_before": str | None,
    "class_after": str | None,
    "transient": bool,
}


@dataclass(frozen=True)
class Decision:
    """A reviewer's value for one property of one located change.

    Attributes:
        change_id: The `id` of the change.
        property_name: `review`, `review_note`, `class_before`, `class_after` or `transient`.
        value: The property's value. None withdraws an earlier review or note.
        time: When it was made, with a time zone.
        longitude: The change's WGS 84 position then, which identifies it if it disappears.
        latitude: See `longitude`.
    """

    change_id: str
    property_name: str
    value: str | bool | None
    time: datetime
    longitude: float | None = None
    latitude: float | None = None


def serialize_decision(decision: Decision) -> dict[str, Any]:
    """Return one entry of a decision file."""
    time = decision.time.astimezone(UTC).isoformat(timespec="milliseconds")
    return {
        "id": decision.change_id,
        "property": decision.property_name,
        "value": decision.value,
        "time": time.replace("+00:00", "Z"),
        "longitude": decision.longitude,
        "latitude": decision.latitude,
    }


def _deserialize_decision(entry: Mapping[str, Any]) -> Decision:
    change_id, name, value = entry["id"], entry["property"], entry["value"]
    time = datetime.fromisoformat(entry["time"])
    position: tuple[Any, Any] = entry.get("longitude"), entry.get("latitude")
    if not (isinstance(change_id, str) and change_id.isprintable()):
        raise ValueError(f"id must be text, got {change_id!r}")
    is_known_review = name != "review" or value in ("confirmed", "rejected", None)
    if not (name in _VALUE_TYPES and isinstance(value, _VALUE_TYPES[name]) and is_known_review):
        raise ValueError(f"{change_id}: {name!r} cannot be {value!r:.40}")
    if time.tzinfo is None:
        raise ValueError(f"{change_id}: time must have a time zone, got {entry['time']!r}")
    if position != (None, None) and not all(abs(degrees) <= 180 for degrees in position):
        raise ValueError(f"{change_id}: longitude and latitude must be degrees, got {position}")
    return Decision(change_id, name, value, time.astimezone(UTC), *position)


def read_decisions(path: StrPath) -> list[Decision]:
    """Read a file that the report exported, or a survey's review.json.

    Raises:
        PanochangeError: If the file is missing, holds anything else, or is from a later release.
    """
    try:
        content = json.loads(Path(path).read_bytes())
        check_format_version(content, path, FORMAT_VERSION)
        return [_deserialize_decision(entry) for entry in content["decisions"]]
    except OSError as error:
        raise PanochangeError(f"{path}: cannot be read ({error.strerror}); check it") from error
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        cause = f"no key {error}" if isinstance(error, KeyError) else error
        remedy = (
            "repair it, or move it away and merge the exported files again"
            if Path(path).name == DECISIONS_NAME
            else "in the report, choose Export, then Decisions"
        )
        raise PanochangeError(f"{path}: is not a decision file ({cause}); {remedy}") from error


def read_stored_decisions(survey_directory: Path) -> list[Decision]:
    """Return every decision that was merged into a survey, including superseded ones."""
    path = survey_directory / DECISIONS_NAME
    return read_decisions(path) if path.exists() else []


def write_stored_decisions(survey_directory: Path, decisions: Iterable[Decision]) -> None:
    """Replace a survey's review.json atomically, with one distinct decision per line."""
    entries = map(serialize_decision, sorted(decisions, key=_get_precedence))
    lines = ",\n".join(dict.fromkeys(map(json.dumps, entries)))
    text = f'{{"format_version": {FORMAT_VERSION}, "decisions": [\n{lines}\n]}}\n'
    with write_file_atomically(survey_directory / DECISIONS_NAME, overwrite=True) as temporary_path:
        temporary_path.write_text(text, "utf-8")


def select_latest_decisions(decisions: Iterable[Decision]) -> dict[tuple[str, str], Decision]:
    """Return the decisions in effect, by change id and property name, whatever their order."""
    return {(d.change_id, d.property_name): d for d in sorted(decisions, key=_get_precedence)}


def _get_precedence(decision: Decision) -> tuple[datetime, str, str, str]:
    return decision.time, decision.change_id, decision.property_name, repr(decision.value)


def apply_decisions(
    changes: Iterable[LocatedChange], decisions: Iterable[Decision]
) -> list[LocatedChange]:
    """Return the changes in the same order, with the properties that the decisions set."""
    values: dict[str, dict[str, Any]] = {}
    for (change_id, name), decision in select_latest_decisions(decisions).items():
        values.setdefault(change_id, {})[name] = decision.value
    return [replace(change, **values.get(change.id, {})) for change in changes]


def find_orphaned_decisions(
    changes: Iterable[LocatedChange], decisions: Iterable[Decision]
) -> dict[str, list[Decision]]:
    """Return the decisions in effect whose change is not among `changes`, by change id."""
    change_ids = {change.id for change in changes}
    orphaned: dict[str, list[Decision]] = {}
    for decision in select_latest_decisions(decisions).values():
        if decision.change_id not in change_ids and decision.value is not None:
            orphaned.setdefault(decision.change_id, []).append(decision)
    return orphaned


def apply_stored_decisions(
    survey_directory: Path, changes: Sequence[LocatedChange]
) -> list[LocatedChange]:
    """Apply a survey's review.json to its changes, and log the number of orphaned decisions."""
    decisions = read_stored_decisions(survey_directory)
    if orphaned := find_orphaned_decisions(changes, decisions):
        logger.warning(
            "Reviewed changes that are no longer in the survey: %d. "
            "Their decisions are kept in %s, and the report lists them.",
            len(orphaned),
            survey_directory / DECISIONS_NAME,
        )
    return apply_decisions(changes, decisions)
