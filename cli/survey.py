"""`panochange survey`."""

import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from panochange.errors import PanochangeError
from panochange.images.settings import Settings
from panochange.registry import MethodKind, list_method_names
from panochange.survey.options import NORTH_REFERENCES, Sources
from panochange.survey.scans.options import ScanOptions, is_scan_source

from . import options
from .detect_clouds import offset_option

if TYPE_CHECKING:
    from panochange.results.located_changes import LocatedChange
    from panochange.survey.export import Summary

_MAX_LINE_COUNT = 10
_MAX_CHANGE_COUNT = 5
_DISTANCE_RANGE = click.FloatRange(0, 10_000)
_POSITIVE_RANGE = click.FloatRange(0, 10_000, min_open=True)


def _add_drive_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add the options that exist once for BEFORE and once for AFTER."""
    for drive in ("after", "before"):
        name = drive.upper()
        for option in (
            click.option(
                f"--{drive}-heading-offset",
                f"{drive}_heading_offset_deg",
                default=0.0,
                metavar="DEGREES",
                help=f"Added to each heading of {name}.",
            ),
            click.option(
                f"--{drive}-clock-offset",
                f"{drive}_clock_offset_s",
                default=0.0,
                metavar="SECONDS",
                help=f"Added to the camera's clock in {name} to give the GPX track's time.",
            ),
            click.option(
                f"--{drive}-scans",
                type=options.PATH,
                help=f"Point clouds to combine with the photos of {name}.",
            ),
            click.option(
                f"--{drive}-table",
                type=options.PATH,
                help=f"Positions for {name}: CSV, xlsx, JSON, GeoJSON or GPX.",
            ),
        ):
            command = option(command)
    return command


@click.command()
@click.argument("before", type=options.PATH, required=False)
@click.argument("after", type=options.PATH, required=False)
@click.option("--out", type=options.PATH, help="The directory to write, or to resume.")
@_add_drive_options
@click.option("--crs", help="The system of the tables' or scans' x and y, such as EPSG:32633.")
@click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="NAME=TITLE",
    help="Name a table's column, as in file=Panorama. May be repeated.",
)
@click.option(
    "--north", type=click.Choice(NORTH_REFERENCES), help="The reference of the tables' headings."
)
@click.option(
    "--frame-spacing",
    "frame_spacing_m",
    type=_POSITIVE_RANGE,
    default=Sources.frame_spacing_m,
    metavar="METERS",
    show_default=True,
    help="The distance between the frames taken from a video with a track.",
)
@click.option(
    "--frame-interval",
    "frame_interval_s",
    type=_POSITIVE_RANGE,
    default=Sources.frame_interval_s,
    metavar="SECONDS",
    show_default=True,
    help="The time between the frames taken from a video without a track.",
)
@click.option(
    "--max-distance",
    "max_distance_m",
    type=_DISTANCE_RANGE,
    default=Sources.max_distance_m,
    metavar="METERS",
    show_default=True,
    help="The maximum distance between paired frames.",
)
@click.option(
    "--min-spacing",
    "min_spacing_m",
    type=_DISTANCE_RANGE,
    default=Sources.min_spacing_m,
    metavar="METERS",
    show_default=True,
    help="Frames of a drive that are closer together count once.",
)
@click.option("--pairs", type=options.PATH, help="A ready CSV with the columns before,after.")
@click.option("--by-name", is_flag=True, help="Pair equal file names, not positions.")
@click.option("--by-sequence", is_flag=True, help="Pair two ordered drives by their images.")
@click.option("--dry-run", is_flag=True, help="Show the pairs, and the time and disk they need.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at this address.")
@click.option(
    "--result-width",
    type=click.IntRange(min=64),
    help="The width in pixels of each stored result.  [default: what fits in 1 MB]",
)
@click.option(
    "--method",
    default="auto",
    help=f"{', '.join(list_method_names(MethodKind.IMAGE, MethodKind.POINT))}, or your own "
    "module:function.  [default: accurate for photos, range for scans]",
)
@options.image_settings
@options.up
@options.unit
@offset_option
@options.overwrite
def survey(
    out: Path | None,
    dry_run: bool,
    scheduler: str | None,
    result_width: int | None,
    overwrite: bool,
    **keywords: Any,
) -> None:
    """Compare two drives, and list each change once, with its position.

    BEFORE and AFTER are directories of geotagged images, tables of positions beside the images,
    videos, point clouds, or directories of tiles.

    Writes located_changes.geojson and .csv, pairs.csv, and report.html. The same command resumes a
    run that was stopped.

    \b
    Example:
      panochange survey 2019/ 2024/ --out changes
      panochange survey 2019.csv 2024.csv --crs EPSG:28992 --dry-run
    """
    from panochange.survey import run

    sources = Sources(**{field.name: keywords.pop(field.name) for field in fields(Sources)})
    scan_options = _pop_scan_options(keywords, sources)
    settings = Settings(**keywords)
    if dry_run:
        estimate = run.estimate_survey(
            sources, out, settings, result_width=result_width, scan_options=scan_options
        )
        _print_plan(estimate, out)
        return
    if out is None:
        raise click.UsageError("Missing option '--out'.")
    summary = run.survey(
        sources,
        out,
        settings,
        result_width=result_width,
        scheduler=scheduler,
        overwrite=overwrite,
        scan_options=scan_options,
    )
    _print_summary(summary, out)
    if problems := summary.problems:
        count = f"{len(problems)} files or pairs failed, first " if len(problems) > 1 else ""
        raise PanochangeError(f"{count}{problems[0]}")


def _pop_scan_options(keywords: dict[str, Any], sources: Sources) -> ScanOptions:
    """Remove the options for point clouds from `keywords`, and return them."""
    names = ["up", "unit", "offset_m"]
    if keywords["method"] in list_method_names(MethodKind.POINT):
        names.append("method")
    values = {name: value for name in names if (value := keywords.pop(name)) is not None}
    if values and not (is_scan_source(sources.before) or sources.before_scans):
        name, value = next(iter(values.items()))
        raise PanochangeError(f"`{name}` {value} applies only to point clouds; remove it")
    return ScanOptions(**values)


def _print_summary(summary: Summary, out: Path) -> None:
    counts = Counter(row["status"].replace("_", " ") for row in summary.rows)
    reused = f" ({summary.reused_count} from an earlier run)" if summary.reused_count else ""
    statuses = ", ".join(f"{count} {status}" for status, count in counts.most_common())
    click.echo(f"{len(summary.rows)} pairs{reused}: {statuses}")
    unmatched = [row["before"] for row in summary.rows if row["status"] == "no_match"]
    _print_section("No match, so another place or destroyed:", unmatched)
    lasting = [change for change in summary.changes if not change.transient]
    click.echo(
        f"{len(lasting)} located changes and {len(summary.changes) - len(lasting)} transient "
        f"ones, in {out / 'located_changes.csv'}"
    )
    for change in lasting[:_MAX_CHANGE_COUNT]:
        click.echo(f"  {_format_change(change)}")
    _print_section("Failed:", summary.problems)
    reasons = Counter(file.reason.partition(":")[0] for file in summary.unpaired if not file.bad)
    _print_section(
        f"In no pair, and listed in {out / 'unpaired.csv'}:",
        [f"{count:6}  {reason}" for reason, count in reasons.most_common()],
    )
    click.echo(f"Open {out / 'report.html'}")


def _format_change(change: LocatedChange) -> str:
    class_name = change.class_before if change.kind == "removed" else change.class_after
    location = change.observations[0].frame_before if change.observations else ""
    if change.latitude is not None:
        location = f"{change.latitude:.6f}, {change.longitude:.6f}"
    elif change.xyz:
        location = "{:.2f}, {:.2f}".format(*change.xyz)
    size = f"{change.width_m:.1f} x {change.height_m:.1f} m" if change.height_m else ""
    return f"{change.kind:8}{class_name or '':11}{location}  {size}".rstrip()


def _print_section(title: str, lines: list[str]) -> None:
    if lines:
        more = [f"and {len(lines) - _MAX_LINE_COUNT} more"] if len(lines) > _MAX_LINE_COUNT else []
        click.echo("\n  ".join([title, *lines[:_MAX_LINE_COUNT], *more]))


def _print_plan(summary: Summary, out: Path | None) -> None:
    for row in summary.rows:
        distance = "" if row["distance_m"] is None else f"  {row['distance_m']:.1f} m"
        note = f"  fails: {row['note']}" if row["status"] == "failed" else ""
        click.echo(f"{row['before']}  {row['after']}{distance}{note}")
    for file in summary.unpaired:
        click.echo(f"unpaired ({file.drive})  {file.file}: {file.reason}")
    click.echo(
        f"{len(summary.rows)} pairs, {summary.reused_count} of them finished; "
        f"{len(summary.unpaired)} files are in no pair"
    )
    if summary.estimated_seconds and summary.estimated_bytes:
        path = (out or Path()).absolute()
        free_bytes = shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free
        click.echo(
            f"Needs about {_format_duration(summary.estimated_seconds)} on this machine, and "
            f"{summary.estimated_bytes / 1e6:,.1f} MB of disk ({free_bytes / 1e6:,.0f} MB are free)"
        )


def _format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
