"""The point-cloud part of `panochange detect`."""

import logging
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from panochange.images.settings import Settings
from panochange.registry import MethodKind, get_default_method

from . import options

if TYPE_CHECKING:
    from panochange.results.change_map import ChangeMap

logger = logging.getLogger(__name__)

type Position = tuple[float, float, float]

CLOUD_OPTIONS = ("at", "up", "unit", "offset_m")
_MAX_LISTED_CHANGES = 10

_at_option = click.option(
    "--at",
    type=(float, float, float),
    multiple=True,
    metavar="X Y Z",
    help="Clouds: a viewpoint in T0's own units. Repeat it for more; the first is rendered.",
)
offset_option = click.option(
    "--offset",
    "offset_m",
    type=(float, float, float),
    metavar="DX DY DZ",
    help="Clouds: meters to add to the later one first, with DZ upward, to remove a large offset.",
)


def cloud_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add the options that CLOUD_OPTIONS names."""
    return _at_option(options.up(options.unit(offset_option(command))))


def detect_clouds(
    t0: Path,
    t1: Path,
    output_directory: Path,
    method: str | None,
    settings: dict[str, Any],
    at: tuple[Position, ...] = (),
    up: str | None = None,
    unit: str | None = None,
    offset_m: Position | None = None,
) -> ChangeMap:
    """Compare two clouds, write both with their labels, and return the change map.

    The arguments are the command's options; `settings` has those that are fields of `Settings`.
    """
    from panochange.clouds.io.reading import read_cloud_pair
    from panochange.clouds.io.writing import write_labeled_cloud
    from panochange.pipelines.cloud_pair import compare_clouds

    if method in (None, "auto") and not settings.get("weights"):
        method = get_default_method(MethodKind.POINT)
    defaults = {field.name: field.default for field in fields(Settings)}
    given = {name: value for name, value in settings.items() if value != defaults[name]}
    clouds = read_cloud_pair(t0, t1, up, at or None, unit)
    viewpoints = clouds[0].from_file_units(at) if at else None
    result = compare_clouds(
        *clouds, method or "auto", viewpoints, offset_m=offset_m or (0, 0, 0), **given
    )
    if not at:
        logger.info("Rendered from `at` %.2f %.2f %.2f", *result.change.details["at"])
    for epoch, (cloud, labels) in enumerate(zip(clouds, result.labels, strict=True)):
        write_labeled_cloud(cloud, labels, output_directory / f"t{epoch}-labelled")
    return result.change


def format_cloud_summary(change: ChangeMap) -> list[str]:
    """Return the lines that summarize a `detect_clouds` result over the whole clouds."""
    counts0, counts1 = change.details["points"]["t0"], change.details["points"]["t1"]
    total_count = sum(counts0.values()) + sum(counts1.values())
    compared_count = total_count - counts0["not_compared"] - counts1["not_compared"]
    changed_count = compared_count - counts0["unchanged"] - counts1["unchanged"]
    objects = change.details["changes"]
    transient_count = sum(item["transient"] for item in objects)
    lines = [
        f"{changed_count / max(1, compared_count):.1%} changed, in {len(objects)} "
        f"object{'s' * (len(objects) != 1)}"
        + (f" ({transient_count} transient)" if transient_count else "")
        + f"; {compared_count / total_count:.0%} of the points could be compared ({change.method})"
    ]
    lines += [
        "  {kind} at {x:.2f} {y:.2f} {z:.2f}, {width_m:.1f} x {height_m:.1f} m, "
        "confidence {confidence:.2f}: ".format_map(item)
        + " to ".join(dict.fromkeys(filter(None, (item["class_before"], item["class_after"]))))
        for item in objects[:_MAX_LISTED_CHANGES]
    ]
    if len(objects) > _MAX_LISTED_CHANGES:
        lines.append(f"  and {len(objects) - _MAX_LISTED_CHANGES} more in result.json")
    alignment, drift_m = change.alignment, change.details["drift_m"]
    lines.append(
        f"t1 was moved by {' '.join(f'{value:+.3f}' for value in alignment.offset_m or ())} m"
        + (f", and locally by up to {drift_m:.2f} m" if drift_m else "")
        + ("" if alignment.residual_m is None else f"; {alignment.residual_m:.3f} m remain")
    )
    if not alignment.matched:
        lines.insert(0, "Warning, the clouds have no surface in common")
    return lines
