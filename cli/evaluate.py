"""`panochange evaluate`."""

import json
import logging
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from panochange.errors import PanochangeError
from panochange.io.atomic import check_output_path, find_unused_directory

from . import options

logger = logging.getLogger(__name__)


@click.command()
@click.argument("root", type=options.PATH)
@click.option(
    "--method",
    "methods",
    multiple=True,
    metavar="NAME",
    help="An image, point or object method, or module:function. Repeatable.",
)
@click.option(
    "--predictions",
    type=options.PATH,
    multiple=True,
    help="A directory of masks or score maps, a CSV of object labels, or a survey. Repeatable.",
)
@click.option(
    "--weights",
    type=options.PATH,
    multiple=True,
    help="Weights that `panochange train` wrote, for the method recorded in them. Repeatable.",
)
@click.option("--out-of-fold", is_flag=True, help="Choose each threshold on the other folds.")
@click.option(
    "--polarity",
    type=click.Choice(["white", "black"], case_sensitive=False),
    help="The color of change in the dataset's masks.  [default: inferred]",
)
@click.option(
    "--split",
    type=click.Choice(["test", "train", "all"], case_sensitive=False),
    default="test",
    help="The part to score, if the dataset has both.  [default: test]",
)
@click.option(
    "--up", type=options.AXES, help="The vertical axis of the clouds.  [default: the layout's]"
)
@options.unit
@click.option("--color/--no-color", default=True, help="Use or discard the clouds' color.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of the table.")
@click.option(
    "--out",
    "output_directory",
    type=options.PATH,
    help="The directory for the scores and plots.  [default: ROOT-evaluation]",
)
@options.overwrite
@options.image_settings_but_weights
def evaluate(
    root: Path, as_json: bool, output_directory: Path | None, overwrite: bool, **arguments: Any
) -> None:
    """Score methods, saved predictions or a survey against a dataset's ground truth.

    ROOT contains the directories t0, t1 and mask, or is PCD, PSCD, VL-CMU-CD, SHREC 2023 or the
    output of `panochange simulate`. By default the default image method is scored, and on clouds
    also the methods that need no training.

    \b
    Example:
      panochange evaluate pcd --method cnn-grid --out-of-fold
      panochange evaluate pcd --method mine:compare --predictions their-masks
      panochange evaluate shrec --method geometric --weights siam-vfe.safetensors
      panochange evaluate town --predictions town-changes
    """
    from panochange.evaluation import run

    directory = output_directory or find_unused_directory(f"{root.resolve().name}-evaluation")
    if directory.is_file():
        raise PanochangeError(f"{directory}: is a file; choose another `output_directory`")
    for name in ("scores.json", "pairs.csv"):  # fail before the methods run
        check_output_path(directory / name, overwrite)
    stdout = sys.stdout
    with redirect_stdout(sys.stderr):  # a custom method may print
        evaluation = run.evaluate(root, **arguments)
        click.echo(json.dumps(evaluation.serialize(), indent=2) if as_json else evaluation, stdout)
        evaluation.save(directory, overwrite)
    logger.info("Saved the evaluation in %s", directory)
