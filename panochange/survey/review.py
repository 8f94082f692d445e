"""Merges decisions that were exported from the report into a survey."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..errors import PanochangeError
from ..io.atomic import StrPath
from ..results.located_changes import (
    GEOJSON_NAME,
    LocatedChange,
    read_located_changes,
    sort_by_importance,
    write_located_changes,
)
from .decisions import (
    Decision,
    apply_decisions,
    find_orphaned_decisions,
    read_decisions,
    read_stored_decisions,
    select_latest_decisions,
    write_stored_decisions,
)
from .publishing import preserve_edited_tables
from .report import update_report_decisions
from .store import lock_directory


@dataclass(frozen=True)
class ReviewSummary:
    """The state of a survey's review after a merge.

    Attributes:
        changes: All located changes, with the decisions applied.
        new_count: The number of decisions that the survey did not have before.
        conflicts: Each decision that a file or the survey had in effect, and that a later one
            with another value supersedes, followed by that later one.
        orphaned: The decisions whose change is not in the survey, by change id.
    """

    changes: list[LocatedChange]
    new_count: int
    conflicts: list[tuple[Decision, Decision]]
    orphaned: dict[str, list[Decision]]


def merge_reviews(survey_directory: StrPath, paths: Iterable[StrPath]) -> ReviewSummary:
    """Add decisions to a survey's review.json, and update its located changes and its report.

    The result depends neither on the order of the files nor on how often one is merged.

    Args:
        survey_directory: The output directory of `survey`.
        paths: Decision files. If any is invalid, nothing is written.

    Raises:
        PanochangeError: If a file is invalid, or the directory has no located changes.
    """
    directory = Path(survey_directory)
    if not (directory / GEOJSON_NAME).is_file():
        raise PanochangeError(
            f"{directory}: has no {GEOJSON_NAME}; name a survey's output directory first, or run "
            "the survey again to write that file"
        )
    logs = [read_decisions(path) for path in paths]
    with lock_directory(directory):
        stored = read_stored_decisions(directory)
        decisions = set(stored).union(*logs)
        changes = sort_by_importance(apply_decisions(read_located_changes(directory), decisions))
        write_stored_decisions(directory, decisions)
        with preserve_edited_tables(directory):
            write_located_changes(directory, changes)
        update_report_decisions(directory)
    return ReviewSummary(
        changes,
        new_count=len(decisions.difference(stored)),
        conflicts=_find_conflicts([stored, *logs], decisions),
        orphaned=find_orphaned_decisions(changes, decisions),
    )


def _find_conflicts(
    logs: Iterable[list[Decision]], merged: Iterable[Decision]
) -> list[tuple[Decision, Decision]]:
    latest = select_latest_decisions(merged)
    conflicts = {
        decision: latest[key]
        for log in logs
        for key, decision in select_latest_decisions(log).items()
        if decision.value not in (None, latest[key].value)
    }
    return list(conflicts.items())
