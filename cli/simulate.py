"""`panochange simulate`."""

from pathlib import Path
from typing import Any

import click

from . import options


@click.command()
@click.argument("directory", type=options.PATH)
@click.option("--scenes", type=int, help="The number of streets.  [default: 5]")
@click.option("--seed", default=0, show_default=True, help="Different seeds share no street.")
@click.option(
    "--classes",
    type=click.Choice(["shrec", "equal", "none"], case_sensitive=False),
    help="The label frequencies: as in SHREC, equal, or no change at all.  [default: shrec]",
)
@click.option(
    "--split",
    type=click.Choice(["80/20", "train", "test"], case_sensitive=False),
    help="Divide the objects between the train and test lists, or fill one.  [default: 80/20]",
)
@click.option("--width", type=int, help="A photo's width in pixels.  [default: 2048; drive: 1024]")
@click.option("--no-photos", is_flag=True, help="Write only scans and lists, in half the time.")
@click.option("--drive", is_flag=True, help="Write two geotagged drives for `panochange survey`.")
@click.option("--frames", type=int, help="The number of panoramas in each drive.  [default: 8]")
@click.option("--opposite", is_flag=True, default=None, help="Reverse the second drive.")
@options.overwrite
def simulate(directory: Path, drive: bool, no_photos: bool, **settings: Any) -> None:
    """Write synthetic streets at two dates, with photos, scans and ground truth.

    \b
    Example:
      panochange simulate streets --scenes 5 --seed 1
      panochange simulate town --drive
    """
    arguments = {name: value for name, value in settings.items() if value is not None}
    if drive:
        classes = arguments.pop("classes", "shrec")
        if no_photos or classes == "equal" or arguments.keys() & {"scenes", "split"}:
            raise click.UsageError(
                "--scenes, --split, --no-photos and --classes equal cannot be used with --drive; "
                "--frames sets its length"
            )
        from panochange.simulation.drive import simulate_drive

        simulate_drive(directory, changes=classes != "none", **arguments)
        click.echo(f"Wrote two drives: {directory / 'before'} and {directory / 'after'}")
        return
    if arguments.keys() & {"frames", "opposite"}:
        raise click.UsageError("--frames and --opposite need --drive; --scenes counts streets")
    from panochange.simulation import dataset

    label_counts = dataset.simulate(directory, photos=not no_photos, **arguments)
    listing = ", ".join(f"{count} {label}" for label, count in label_counts.items())
    click.echo(f"Wrote {directory}, with {sum(label_counts.values())} objects: {listing}")
