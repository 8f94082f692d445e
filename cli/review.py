"""`panochange review`."""

from collections import Counter
from pathlib import Path

import click

from . import options

_MAX_LINE_COUNT = 20


@click.command()
@click.argument("survey_directory", metavar="DIR", type=options.PATH)
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=options.PATH)
def review(survey_directory: Path, paths: tuple[Path, ...]) -> None:
    """Merge review decisions into a survey.

    DIR is the output directory of `panochange survey`, and each FILE holds decisions that were
    exported from its report. They are added to DIR/review.json, which later runs keep, and applied
    to located_changes.geojson, located_changes.csv and report.html. Where two decisions differ,
    the later one applies.

    \b
    Example:
      panochange review changes decisions-anna.json decisions-ben.json
    """
    from panochange.survey.decisions import DECISIONS_NAME
    from panochange.survey.review import merge_reviews

    summary = merge_reviews(survey_directory, paths)
    counts = Counter(change.review for change in summary.changes)
    transient_count = sum(change.transient and not change.review for change in summary.changes)
    click.echo(f"New decisions in {survey_directory / DECISIONS_NAME}: {summary.new_count}")
    click.echo(
        f"Located changes: {counts['confirmed']} confirmed, {counts['rejected']} rejected, "
        f"{counts[None]} not reviewed ({transient_count} of them transient)"
    )
    _print_section(
        "Decisions that differ; the later one applies, and both are kept",
        [
            f"{old.change_id}  {old.property_name}: {old.value!r:.60} -> {new.value!r:.60}"
            for old, new in summary.conflicts
        ],
    )
    _print_section(
        "Reviewed changes that are not in this survey; their decisions are kept",
        [
            f"{change_id}  " + ", ".join(f"{d.property_name}: {d.value!r:.60}" for d in decisions)
            for change_id, decisions in summary.orphaned.items()
        ],
    )


def _print_section(title: str, lines: list[str]) -> None:
    if lines:
        omitted_count = len(lines) - _MAX_LINE_COUNT
        remainder = [f"and {omitted_count} more"] if omitted_count > 0 else []
        click.echo("\n  ".join([f"{title} ({len(lines)}):", *lines[:_MAX_LINE_COUNT], *remainder]))
