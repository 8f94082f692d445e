"""`panochange detect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from panochange.clouds.io.paths import LABELED_CLOUD_PATTERNS, is_cloud
from panochange.errors import PanochangeError
from panochange.io.atomic import (
    check_output_path,
    find_unused_directory,
    write_directory_atomically,
)

from . import options
from .detect_clouds import CLOUD_OPTIONS, cloud_options, detect_clouds, format_cloud_summary

if TYPE_CHECKING:
    from panochange.results.change_map import ChangeMap
    from panochange.results.regions import Region

_MAX_LISTED_REGION_COUNT = 5
_IMAGE_OPTIONS = ("stages", "heading_deg")
# The files that only some runs write.
_OPTIONAL_OUTPUT_PATTERNS = ("stages.png", *LABELED_CLOUD_PATTERNS)


@click.command()
@click.argument("t0", type=options.PATH)
@click.argument("t1", type=options.PATH)
@click.option(
    "--method",
    help="Images: accurate (the default), fast, cnn-grid or module:function. "
    "Clouds: range (the default), c2c or any image method.",
)
@click.option(
    "--out",
    "output_directory",
    type=options.PATH,
    help="The output directory.  [default: <T0's name>-change]",
)
@click.option(
    "--heading",
    "heading_deg",
    type=float,
    metavar="DEGREES",
    help="Images: how far T1's camera is turned to the right of T0's.  [default: estimated]",
)
@click.option("--stages", is_flag=True, help="Images: also draw the method's stages.")
@options.image_settings
@cloud_options
@options.overwrite
def detect(
    t0: Path,
    t1: Path,
    method: str | None,
    output_directory: Path | None,
    heading_deg: float | None,
    stages: bool,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Find what changed between two images or two point clouds. T0 is the earlier.

    \b
    Examples:
      panochange detect before.jpg after.jpg --ignore vehicle,person
      panochange detect before.laz after.laz --out street-change
    """
    _check_inputs(t0, t1)
    output_directory = output_directory or find_unused_directory(f"{t0.resolve().stem}-change")
    check_output_path(output_directory / "result.json", overwrite)
    inputs = [path for path in (t0, t1, settings["mask"], settings["weights"]) if path]
    cloud_settings = {name: settings.pop(name) for name in CLOUD_OPTIONS}

    with write_directory_atomically(
        output_directory, overwrite, inputs, _OPTIONAL_OUTPUT_PATTERNS
    ) as directory:
        if is_cloud(t0):
            change = detect_clouds(t0, t1, directory, method, settings, **cloud_settings)
        else:
            stages_path = directory / "stages.png" if stages else None
            change = _detect_images(t0, t1, method, settings, heading_deg, stages_path)
        from panochange.plots.change import result_figure
        from panochange.plots.output import save_figure

        change.save(directory)
        save_figure(result_figure(change), directory / "figure.png")
    format_summary = format_cloud_summary if is_cloud(t0) else _format_summary
    click.echo("\n".join(format_summary(change)))
    click.echo(f"Wrote {output_directory}: figure.png, mask.png, score.npz, result.json and more")


def _check_inputs(t0: Path, t1: Path) -> None:
    """Reject missing or mixed inputs, and options for the other kind of input."""
    for path in (t0, t1):
        if not path.exists():
            raise PanochangeError(f"{path}: no such file; check the path")
    if is_cloud(t0) != is_cloud(t1):
        raise PanochangeError(f"{t0} and {t1}: only one is a point cloud; give two of one kind")
    kind, names = ("images", _IMAGE_OPTIONS) if is_cloud(t0) else ("point clouds", CLOUD_OPTIONS)
    for name in names:
        if click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT:
            raise PanochangeError(f"`{name}` applies only to {kind}, unlike {t0}; remove it")


def _detect_images(
    t0: Path,
    t1: Path,
    method: str | None,
    settings: dict[str, Any],
    heading_deg: float | None,
    stages_path: Path | None,
) -> ChangeMap:
    from panochange.images.detector import Detector
    from panochange.io.images import open_image

    for path in (t0, t1):  # report an unreadable file before the models are loaded
        with open_image(path):
            pass
    detector = Detector(method or "auto", **settings)
    change, stages, camera = detector.with_stages(t0, t1, heading_deg)
    if stages_path:
        from panochange.plots.change import stages_figure
        from panochange.plots.output import save_figure

        save_figure(stages_figure(stages, camera), stages_path)
    return change


def _format_summary(change: ChangeMap) -> list[str]:
    alignment, count = change.alignment, len(change.regions)
    if not change.valid_share:
        return [
            "Warning, nothing could be compared: check for black or transparent input, and --mask"
        ]
    lines = [f"Warning, {change.warning}"] if change.warning else []
    if change.warning and alignment.inlier_count is not None:
        lines[0] += f" (only {alignment.inlier_count} feature matches fit one relative pose)"
    lines.append(
        f"{change.changed_share:.1%} changed, in {count} region{'s' * (count != 1)}; "
        f"{change.valid_share:.0%} of the view could be compared ({change.method})"
    )
    lines += map(_format_region, change.regions[:_MAX_LISTED_REGION_COUNT])
    lines.append(
        f"Camera: {change.camera}; t1 is turned by {alignment.yaw_deg:+.1f} degrees "
        f"(match confidence {alignment.confidence:.2f})"
    )
    return lines


def _format_region(region: Region) -> str:
    classes = f": {region.before} to {region.after}" if region.before else ""
    return (
        f"  {region.kind} at bearing {region.bearing_deg:+.0f}, {region.width_deg:.0f} x "
        f"{region.height_deg:.0f} degrees, confidence {region.confidence:.2f}{classes}"
    )
