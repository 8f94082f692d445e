"""`evaluate`: scores methods, saved predictions and surveys against a dataset's ground truth."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..datasets.drives import has_true_changes
from ..datasets.shrec import has_scenes, read_scenes
from ..errors import PanochangeError
from ..images.settings import select_method_settings
from ..io.atomic import StrPath
from .image_pairs import evaluate_pairs
from .method_selection import Method, select_methods
from .report import Evaluation

if TYPE_CHECKING:
    from .located_changes import SurveyEvaluation


def evaluate(
    root: StrPath,
    methods: Iterable[Method] | Method = (),
    *,
    predictions: Iterable[StrPath] | StrPath = (),
    weights: Iterable[StrPath] | StrPath = (),
    out_of_fold: bool = False,
    polarity: str | None = None,
    split: str = "test",
    up: str | None = None,
    unit: str | None = None,
    color: bool = True,
    **settings: Any,
) -> Evaluation | SurveyEvaluation:
    """Score methods on a labeled dataset, whose layout is detected.

    Without `methods`, `predictions` and `weights`, the dataset's default methods run.

    Args:
        root: A dataset of image pairs or point clouds, or a directory with true_changes.csv.
        methods: Names, "module:function" strings, or functions that map two uint8 (H, W, 3)
            arrays to (H, W) scores.
        predictions: Directories of masks or score maps, CSV files of object labels, or, for
            true_changes.csv, the output directories of `survey`.
        weights: Weights files, each for the method that is recorded in it.
        out_of_fold: Whether to choose each pair's threshold on the other folds.
        polarity: The color of change in the masks, "white" or "black"; inferred by default.
        split: The part to score: "test", "train" or "all".
        up: The clouds' vertical axis, to override the layout's.
        unit: The unit of the clouds' coordinates, as in `read_cloud`.
        color: If false, the clouds' color is discarded.
        settings: Keyword arguments of `Detector`, for every image method.

    Returns:
        The scores, which print as tables and have a `save` method.
    """
    if split not in ("test", "train", "all"):
        raise PanochangeError(f"`split` must be test, train or all, got {split!r}")
    root, scenes = Path(root), read_scenes(root, up, unit) if has_scenes(root) else []
    image_options = {"polarity": bool(polarity)}
    cloud_options = {"up": bool(up), "unit": bool(unit), "color=False": not color}
    for name, is_given in (image_options if scenes else cloud_options).items():
        if is_given:
            kind = "images" if scenes else "point clouds"
            raise PanochangeError(f"`{name}` applies only to {kind}, unlike {root}; omit it")
    methods, weights, predictions = map(_convert_to_list, (methods, weights, predictions))
    if has_true_changes(root):
        if methods or weights or not predictions:
            raise PanochangeError(
                f"{root}: holds true located changes, against which only a survey is scored; "
                "run panochange survey, and give its output directory as `predictions` alone"
            )
        from .located_changes import evaluate_surveys

        return evaluate_surveys(root, predictions)

    entries = select_methods(methods, weights, predictions, scenes)
    used = {name for entry in entries for name in select_method_settings(entry.method, settings)}
    if unused := [name for name in settings if name not in used and settings[name] is not None]:
        names = ", ".join(entry.name for entry in entries)
        raise PanochangeError(f"`{unused[0]}` does not apply to {names}; omit it")
    has_threshold = settings.get("threshold") is not None
    if out_of_fold and has_threshold:
        raise PanochangeError("`threshold` and `out_of_fold` exclude each other; omit one")
    if out_of_fold and scenes:
        raise PanochangeError(
            f"{root}: holds clouds, and `out_of_fold` is for images; name a directory of photos"
        )
    threshold_source = "out of fold" if out_of_fold else "given" if has_threshold else "default"
    if not scenes:
        return evaluate_pairs(root, entries, split, polarity, threshold_source, settings)
    from .scenes import score_scenes

    results, notes = score_scenes(root, scenes, entries, split, color, settings)
    return Evaluation(root, entries, results, threshold_source, {}, notes)


def _convert_to_list(values: Any) -> list[Any]:
    is_single = isinstance(values, str | PathLike) or callable(values)
    return [values] if is_single else list(values or ())
