"""`panochange classify`."""

import logging
from collections import Counter
from pathlib import Path

import click

from panochange.io.atomic import check_output_path
from panochange.labels import ObjectLabel
from panochange.objects.methods import DEFAULT_METHOD, load_object_method
from panochange.registry import METHODS, MethodKind, list_method_names

from . import options
from .detect_clouds import offset_option

logger = logging.getLogger(__name__)

_METHOD_NAMES = [
    name for name in list_method_names(MethodKind.OBJECT) if not METHODS[name].requires_photos
]


@click.command()
@click.argument("t0", type=options.PATH)
@click.argument("t1", type=options.PATH)
@click.option(
    "--objects",
    type=options.PATH,
    help="A table with the columns x, y, z and optionally name.  [default: find changed objects]",
)
@click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="NAME=TITLE",
    help="The title of the table's x, y, z or name column, such as x=Rechtswert.",
)
@click.option("--out", "output_path", type=options.PATH, required=True, help="The CSV to write.")
@click.option(
    "--pictures",
    "figure_directory",
    type=options.PATH,
    help="A directory for a figure of each object.",
)
@click.option(
    "--method",
    type=click.Choice(_METHOD_NAMES, case_sensitive=False),
    default=DEFAULT_METHOD,
    show_default=True,
    help="The three siam networks need --weights.",
)
@offset_option
@click.option("--align/--no-align", default=True, help="Remove offset, rotation and drift.")
@options.weights
@options.up
@options.unit
@options.device
@options.overwrite
def classify(
    t0: Path,
    t1: Path,
    objects: Path | None,
    columns: tuple[str, ...],
    output_path: Path,
    figure_directory: Path | None,
    method: str,
    offset_m: tuple[float, float, float] | None,
    align: bool,
    weights: Path | None,
    up: str | None,
    unit: str | None,
    device: str,
    overwrite: bool,
) -> None:
    """Label the objects in two point clouds by how they changed.

    T0 is the earlier cloud. Each object is nochange, added, removed, change or color_change, or
    unknown if a scan does not show it.

    \b
    Example:
      panochange classify 2016.laz 2020.laz --objects objects.csv --out labels.csv
    """
    from panochange.clouds.io.reading import read_cloud_pair
    from panochange.objects.classify import classify_scene
    from panochange.objects.lists import read_objects, write_objects
    from panochange.objects.scene import IndexedScene

    input_paths = [path for path in (t0, t1, objects, weights) if path]
    check_output_path(output_path, overwrite, input_paths)
    if figure_directory:
        from panochange.plots.objects import check_figure_directory, save_object_figures

        check_figure_directory(figure_directory, overwrite)
    object_list = read_objects(objects, read_labels=False, columns=columns) if objects else None
    object_method = load_object_method(method, weights, device)
    scene = IndexedScene(
        *read_cloud_pair(t0, t1, up, unit=unit), offset_m=offset_m or (0, 0, 0), align=align
    )
    rows = classify_scene(scene, object_list, object_method)
    write_objects(output_path, rows, overwrite, input_paths)
    if figure_directory:
        save_object_figures(scene, rows, figure_directory, overwrite, [*input_paths, output_path])

    counts = Counter(row.classification for row in rows)
    for label in ObjectLabel:
        click.echo(f"{label:<13}{counts[label]:>5}")
    logger.info("Wrote %s%s", output_path, f" and {figure_directory}" if figure_directory else "")
