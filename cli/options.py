"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from panochange.images.settings import CAMERA_NAMES, METHOD_SPECIFIC_DEFAULTS, parse_class_names

type Command = Callable[..., Any]

PATH = click.Path(path_type=Path)  # the library validates paths, with better messages
AXES = click.Choice(["x", "y", "z", "-x", "-y", "-z"], case_sensitive=False)
UNITS = click.Choice(["m", "cm", "mm", "in", "ft", "us-ft"])

overwrite = click.option("--overwrite", is_flag=True, help="Replace an earlier result.")
device = click.option(
    "--device", default="auto", help="A torch device, such as cpu or cuda:1.  [default: auto]"
)
weights = click.option("--weights", type=PATH, help="Weights that `panochange train` wrote.")
models = click.option(
    "--models",
    type=PATH,
    envvar="PANOCHANGE_MODELS",
    help="A directory of pretrained backbones, used instead of the hub.",
)
up = click.option("--up", type=AXES, help="The vertical axis of the clouds.  [default: z]")
unit = click.option(
    "--unit",
    type=UNITS,
    help="The unit of the clouds' coordinates.  [default: as the file states, else m]",
)


def _create_cnn_grid_option(name: str, value_type: Any, description: str) -> Any:
    """Return an option that is None unless it is given, so that other methods can reject it."""
    default = METHOD_SPECIFIC_DEFAULTS["cnn-grid"][name]
    help_text = f"cnn-grid: {description}.  [default: {default}]"
    return click.option(f"--{name.replace('_', '-')}", type=value_type, help=help_text)


_IMAGE_OPTIONS = (
    click.option("--threshold", type=float, help="The score above which a pixel is changed."),
    click.option("--width", type=int, help="The width in pixels at which to compare."),
    click.option(
        "--align/--no-align",
        default=None,
        help="Align T1 to T0 first.  [default: on; off for module:function]",
    ),
    click.option(
        "--ignore",
        default="",
        callback=lambda _context, _parameter, text: parse_class_names(text),
        metavar="CLASSES",
        help="Classes whose changes are discarded, such as vehicle,person,vegetation.",
    ),
    click.option("--mask", type=PATH, help="An image that is white where the inputs are excluded."),
    click.option(
        "--camera",
        type=click.Choice(CAMERA_NAMES),
        default="auto",
        help="The projection of the images.  [default: auto]",
    ),
    _create_cnn_grid_option("network", click.Choice(["vgg16", "alexnet"]), "the network"),
    _create_cnn_grid_option("layer", str, "the layer, from pool1 to pool5"),
    _create_cnn_grid_option("t_sky", float, "the sky probability that suppresses change"),
    _create_cnn_grid_option("t_ground", float, "the same for the ground"),
    models,
    device,
)


def image_settings[Function: Command](command: Function) -> Function:
    """Add an option for each field of `Settings` except `method`, under the field's name."""
    return weights(image_settings_but_weights(command))


def image_settings_but_weights[Function: Command](command: Function) -> Function:
    """Add the options of `image_settings` except `--weights`."""
    for option in reversed(_IMAGE_OPTIONS):
        command = option(command)
    return command
