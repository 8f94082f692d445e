"""Writes a survey's tables and report, and keeps any table that the user has edited."""

import csv
import hashlib
import itertools
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..results.located_changes import LocatedChange, sort_by_importance, write_located_changes
from .decisions import apply_stored_decisions
from .export import Row, Unpaired, write_pair_tables
from .report import PlanTile, write_report
from .store import TABLE_NAMES, read_manifest, update_manifest

logger = logging.getLogger(__name__)


def publish_survey(
    output_directory: Path,
    title: str,
    rows: list[Row],
    unpaired: list[Unpaired],
    changes: Sequence[LocatedChange],
    plan_tiles: Sequence[PlanTile] = (),
) -> list[LocatedChange]:
    """Write all of `store.SUMMARY_NAMES`, and return the changes as they were written.

    Args:
        output_directory: The survey's directory, locked and prepared by the caller.
        title: The report's title.
        rows: The rows of pairs.csv.
        unpaired: The rows of unpaired.csv.
        changes: The located changes, in any order. Stored review decisions are applied to them.
        plan_tiles: The background of the report's map.
    """
    changes = sort_by_importance(apply_stored_decisions(output_directory, changes))
    with preserve_edited_tables(output_directory):
        write_pair_tables(output_directory, rows, unpaired)
        write_located_changes(output_directory, changes)
    write_report(output_directory, title, rows, unpaired, changes, plan_tiles)
    return changes


@contextmanager
def preserve_edited_tables(output_directory: Path) -> Iterator[None]:
    """Guard a block that replaces tables: copy the edited ones first, and hash the new ones."""
    stored_digests = read_manifest(output_directory).get("tables")
    for name, digest in _hash_tables(output_directory).items():
        path = output_directory / name
        if stored_digests is None:
            is_edited = name == "pairs.csv" and _differs_from_geojson(path)
        else:
            is_edited = digest != stored_digests.get(name)
        if is_edited:
            suffixes = itertools.chain([""], (f"-{index}" for index in itertools.count(2)))
            copies = (path.with_stem(f"{path.stem}-edited{suffix}") for suffix in suffixes)
            copy_path = path.copy(next(copy for copy in copies if not copy.exists()))
            logger.warning("%s was edited; that version is kept as %s", name, copy_path)
    try:
        yield
    finally:
        update_manifest(output_directory, {"tables": _hash_tables(output_directory)})


def _hash_tables(output_directory: Path) -> dict[str, str]:
    paths = (output_directory / name for name in TABLE_NAMES)
    return {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        for path in paths
        if path.is_file()
    }


def _differs_from_geojson(path: Path) -> bool:
    """Release 0.1.0 stored no digests, but wrote the rows of pairs.csv to changes.geojson too."""
    try:
        features = json.loads(path.with_name("changes.geojson").read_bytes())["features"]
        with path.open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file)) != [
                {key: "" if value is None else str(value) for key, value in row.items()}
                for row in (feature["properties"] for feature in features)
            ]
    except OSError, ValueError, LookupError, TypeError, csv.Error:
        return True
