"""`panochange train`."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from panochange.errors import PanochangeError
from panochange.registry import MethodKind, get_default_method, list_method_names

from . import options

_IMAGE_METHODS = list_method_names(MethodKind.IMAGE, trainable_only=True)
_NETWORKS = list_method_names(MethodKind.OBJECT, trainable_only=True)
_NETWORK_OPTIONS = ("recipe", "epochs", "up", "unit")


@click.command()
@click.argument("root", type=options.PATH)
@click.option(
    "--method",
    type=click.Choice([*_IMAGE_METHODS, *_NETWORKS, "classes", "debris"], case_sensitive=False),
    default=get_default_method(MethodKind.IMAGE),
    show_default=True,
    help="`classes` and `debris` are the semantic classifiers.",
)
@click.option(
    "--out",
    "output_path",
    type=options.PATH,
    help="The weights to write; for folds, their directory.",
)
@click.option(
    "--cross-validate", is_flag=True, help="Images: score each fold, trained on the rest."
)
@click.option("--fine-tune", is_flag=True, help="Images: start from the shipped weights.")
@click.option("--weights", type=options.PATH, help="Images: start from these weights.")
@click.option(
    "--also", type=options.PATH, multiple=True, help="Images: a dataset to train on and not score."
)
@click.option(
    "--drive",
    "drives",
    type=options.PATH,
    multiple=True,
    help="Images: consecutive frames of an unchanged street.",
)
@click.option("--photos", type=options.PATH, multiple=True, help="Images: unlabeled street photos.")
@click.option("--cutouts", type=options.PATH, help="Images: CamVid, whose objects are inserted.")
@click.option("--streets", type=int, help="Images: the number of simulated streets to add.")
@click.option("--variants", type=int, help="Images: augmented samples per pair.  [default: 16]")
@click.option("--steps", type=int, help="Images: the number of batches.  [default: 1000]")
@click.option("--batch-size", type=int, help="Images: crops per batch.  [default: 12]")
@click.option(
    "--polarity", type=click.Choice(["white", "black"]), help="Images: the masks' color of change."
)
@click.option(
    "--recipe",
    type=click.Choice(["paper", "small"]),
    help="Networks: the paper's settings (the default), or ones for a CPU.",
)
@click.option("--epochs", type=int, help="Networks: overrides the recipe's epoch count.")
@click.option("--up", type=options.AXES, help="Networks: the clouds' vertical axis.")
@click.option("--unit", type=options.UNITS, help="Networks: the unit of the clouds' coordinates.")
@click.option("--seed", default=0, show_default=True)
@options.models
@options.device
@options.overwrite
def train(
    root: Path,
    method: str,
    output_path: Path | None,
    models: Path | None,
    seed: int,
    device: str,
    overwrite: bool,
    **method_options: Any,
) -> None:
    """Train a learned method on a labeled dataset. After an interruption, rerun it to resume.

    \b
    Examples:
      panochange train pairs --method fast --fine-tune --out mine.safetensors
      panochange train pcd --method accurate --cross-validate
      panochange train scenes --method siam-vfe --recipe small --out vfe.safetensors
    """
    get_source = click.get_current_context().get_parameter_source
    given = {
        k: v for k, v in method_options.items() if get_source(k) is not ParameterSource.DEFAULT
    }
    for name in given:
        if method not in (_NETWORKS if name in _NETWORK_OPTIONS else _IMAGE_METHODS):
            raise PanochangeError(f"`{name}` does not apply to {method}; omit it")
    is_cross_validation = given.pop("cross_validate", False)
    if output_path is None and not is_cross_validation:
        raise PanochangeError("`output_path` is required, to name the weights file")
    output_path = output_path or Path(f"{root.resolve().name}-{method}-folds")
    common: dict[str, Any] = {"seed": seed, "device": device, "overwrite": overwrite}

    if method in _IMAGE_METHODS:
        from panochange.images.settings import Settings
        from panochange.training.images import HeadTrainingConfig, cross_validate, train_images

        if "weights" in given and get_source("method") is ParameterSource.DEFAULT:
            method = "auto"
        settings = Settings(method, given.pop("weights", None), models=models, device=device)
        run = cross_validate if is_cross_validation else train_images
        click.echo(
            run(root, output_path, settings, HeadTrainingConfig(seed=seed, **given), overwrite)
        )
    elif method in _NETWORKS:
        from panochange.training.objects import train_objects

        click.echo(train_objects(root, method, output_path, **common, **given))
    else:
        from panochange.training.debris import train_debris_classifier
        from panochange.training.feature_projection import train_feature_projection

        fit = train_feature_projection if method == "classes" else train_debris_classifier
        for backbone, scores in fit(root, output_path, models=models, **common).items():
            click.echo(f"{backbone}: {', '.join(f'{k} {v:.3f}' for k, v in scores.items())}")
        click.echo(f"Wrote {output_path}")
