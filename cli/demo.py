"""`panochange demo`."""

from pathlib import Path

import click

from panochange.io.atomic import check_output_path, find_unused_directory

from . import options


@click.command()
@click.option(
    "--out",
    "output_directory",
    type=options.PATH,
    help="The directory to write.  [default: panochange-demo]",
)
@click.option("--seed", type=int, help="Simulate other streets.")
@options.models
@options.device
@options.overwrite
def demo(
    output_directory: Path | None,
    seed: int | None,
    models: Path | None,
    device: str,
    overwrite: bool,
) -> None:
    """Find the changes in a simulated street's photos and scans, and locate those along a drive.

    \b
    Example:
      panochange demo
    """
    directory = output_directory or find_unused_directory("panochange-demo")
    for name in ("overview.png", "map.png"):
        check_output_path(directory / name, overwrite)
    from panochange.demo import describe_change, run_demo
    from panochange.images.detector import Detector

    result = run_demo(directory, Detector(models=models, device=device), seed, overwrite)
    for name, change in result.change_maps.items():
        click.echo(
            f"In the {name}, {change.changed_share:.1%} changed ({change.method}): "
            f"{directory / name / 'figure.png'}"
        )
    click.echo(f"Both in one figure: {directory / 'overview.png'}")
    click.echo(f"Located changes along the drive: {len(result.located_changes)}")
    for index, located_change in enumerate(result.located_changes, 1):
        click.echo(f"  {index}. {describe_change(located_change)}")
    click.echo(f"On a map: {directory / 'map.png'} and {directory / 'survey' / 'report.html'}")
