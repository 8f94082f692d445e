"""Scores image, point and object methods on the scenes of a point cloud dataset, in one table."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..datasets.shrec import SceneFiles
from ..errors import PanochangeError
from ..labels import ObjectLabel
from ..objects.lists import ObjectList, read_objects
from ..objects.methods import load_object_method
from ..progress import track_progress
from ..registry import MethodKind
from .image_pairs import load_detector, load_predictor
from .method_selection import BASELINE, ON_SCANS, EvaluatedMethod
from .predictions import SavedLabels
from .sample_results import SampleResult
from .scene_evaluator import SceneEvaluator

logger = logging.getLogger(__name__)

type Scorer = Callable[[SceneEvaluator], SampleResult]


def score_scenes(
    root: Path,
    scenes: Sequence[SceneFiles],
    entries: Sequence[EvaluatedMethod],
    split: str,
    color: bool,
    settings: dict[str, Any],
) -> tuple[dict[str, list[SampleResult]], list[str]]:
    """Return each row's results, and notes on what was scored; see `evaluate` for the arguments."""
    if split == "test" and not any(files.test for files in scenes):
        split = "train"
    lists = {files: objects for files in scenes if (objects := _read_scene_objects(files, split))}
    if not lists:
        raise PanochangeError(f"{root}: has no labeled {split} objects; choose another `split`")
    scorers: dict[str, Scorer] = {}
    for entry in entries:
        scorers |= _load_scorers(entry, lists, settings)
    scorers[BASELINE] = SceneEvaluator.score_baseline

    results: dict[str, list[SampleResult]] = {name: [] for name in scorers}
    for files, objects in track_progress(lists.items(), "Scoring scenes"):
        evaluator = SceneEvaluator(files, objects, root.resolve().name, color)
        for name, score in scorers.items():
            result = score(evaluator)
            # A method that was trained on a scene's photos was trained on the scene.
            on_photos = (
                results.get(name.removesuffix(ON_SCANS)) if name.endswith(ON_SCANS) else None
            )
            if on_photos:
                result = replace(result, is_training_sample=on_photos[-1].is_training_sample)
            results[name].append(result)

    notes = ["These scenes are simulated."] * (root / "simulation.json").exists() + [
        f"Scored in {len(lists)} scene{'s' * (len(lists) > 1)}: the objects of the "
        f"{'train and test' if split == 'all' else split} lists, and "
        + (
            "every pixel of each photo's mask. The masks include changes that no list names, such "
            "as cars, which object methods cannot predict."
            if scenes[0].photos
            else "their pixels, from viewpoints selected near them."
        ),
        "Pixel F1 and IoU are means over the scenes, and Valid is the share of pixels compared. "
        "Seconds exclude reading, registering and rendering the clouds.",
        "Changed MCC scores changed against nochange, and is about 0 for a constant prediction. "
        "An image method's labels come from its own regions. Unknown is never a correct label.",
    ]
    if not color:
        notes.append("The clouds' color was discarded.")
    if scenes[0].up not in (None, "z"):
        notes.append(f"Up is {scenes[0].up} in the clouds; --up overrides that.")
    return results, notes


def _read_scene_objects(files: SceneFiles, split: str) -> ObjectList | None:
    """Return the objects for the methods, unscored ones as `unknown`; None if none is scored."""
    rows: list[tuple[str, np.ndarray, str, str]] = []
    for name, path in (("test", files.test), ("train", files.train)):
        is_scored = split in (name, "all")
        # A photo's mask includes the other list's changes, so methods may predict those too.
        if path and (is_scored or files.photos):
            objects = read_objects(path)
            labels = (objects.labels if is_scored else None) or [ObjectLabel.UNKNOWN] * len(objects)
            rows += zip(objects.names, objects.xyz, labels, objects.sources or (), strict=True)
    labeled = [row for row in rows if row[2] != ObjectLabel.UNKNOWN]
    if not labeled:
        return None
    names, xyz, labels, sources = map(list, zip(*(rows if files.photos else labeled), strict=True))
    return ObjectList(names, np.array(xyz), labels, sources)


def _load_scorers(
    entry: EvaluatedMethod, lists: dict[SceneFiles, ObjectList], settings: dict[str, Any]
) -> dict[str, Scorer]:
    """Load `entry`, and return its row; two rows for an image method if there are photos."""
    if entry.kind == MethodKind.POINT:
        return {entry.name: partial(SceneEvaluator.score_point_method, method=str(entry.method))}
    if entry.kind == MethodKind.OBJECT and entry.method:
        method = load_object_method(str(entry.method), entry.path, settings.get("device", "auto"))
        score = SceneEvaluator.score_object_method
        return {entry.name: partial(score, method=method, with_photos=entry.requires_photos)}
    if entry.kind == MethodKind.OBJECT and entry.path:
        return {entry.name: _load_label_scorer(entry.path, lists)}
    scorers: dict[str, Scorer] = {}
    if photos := [files.photos for files in lists if files.photos]:
        predict = load_predictor(entry, photos, settings)
        scorers[entry.name] = partial(SceneEvaluator.score_on_photos, predict=predict)
    if entry.method:
        # Renderings are already registered, and show no ego vehicle.
        detector = load_detector(entry, settings | {"align": False, "mask": None})
        name = entry.name + ON_SCANS * bool(photos)
        scorers[name] = partial(SceneEvaluator.score_on_renderings, detector=detector)
    if not scorers:
        raise PanochangeError(f"{entry.path}: this dataset has no masks; give a CSV of labels")
    return scorers


def _load_label_scorer(path: Path, lists: dict[SceneFiles, ObjectList]) -> Scorer:
    saved = SavedLabels(path)
    labels = {files: saved.find_labels(files.name, objects.xyz) for files, objects in lists.items()}
    is_missing = [
        label == ObjectLabel.UNKNOWN
        for files, objects in lists.items()
        for label, true_label in zip(labels[files], objects.labels or (), strict=True)
        if true_label != ObjectLabel.UNKNOWN
    ]
    if all(is_missing):
        raise PanochangeError(
            f"{path}: labels none of the dataset's objects; copy their x, y and z"
        )
    if any(is_missing):
        logger.info(
            "%s: has no label for %d of the %d objects", path, sum(is_missing), len(is_missing)
        )
    return lambda evaluator: evaluator.score_labels(labels[evaluator.files])
