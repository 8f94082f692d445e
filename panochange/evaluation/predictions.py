"""Reads saved predictions: a directory of masks or score maps, or CSV files of object labels."""

import logging
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..datasets.image_pairs import MAJORITY_SHARE, ImagePair, subsample_evenly
from ..datasets.listing import list_files
from ..datasets.shrec import index_by_number
from ..errors import PanochangeError
from ..io.images import IMAGE_SUFFIXES, read_gray_levels, uses_ignore_value
from ..labels import ObjectLabel
from ..objects.lists import ObjectList, read_objects
from ..results.change_map import ChangeMap
from .sample_results import Prediction

logger = logging.getLogger(__name__)

_ARRAY_SUFFIXES = (".npy", ".npz")
MAP_SUFFIXES = (*IMAGE_SUFFIXES, *_ARRAY_SUFFIXES)
_LOSSLESS_SUFFIXES = (".png", ".bmp", ".tif", ".tiff")
_MAX_SAMPLED_IMAGES = 8
_DEFAULT_THRESHOLD = 0.5
_MATCH_DISTANCE = 0.25  # in the files' units; allows for rounded coordinates
_ARRAY_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    TypeError,
    MemoryError,
    zipfile.BadZipFile,
    zlib.error,
)


class SavedMasks:
    """A directory with a mask, a score map or a saved result for each pair.

    Args:
        directory: The directory.
        pairs: The dataset's pairs, all of which need a prediction.
        threshold: The threshold for scores; None for 0.5, or for a saved result's own.
    """

    def __init__(
        self, directory: Path, pairs: Sequence[ImagePair], threshold: float | None
    ) -> None:
        self.paths, self._threshold = _find_prediction_paths(directory, pairs), threshold
        images = [p for p in pairs if self.paths[p].suffix.lower() in IMAGE_SUFFIXES]
        lossless = [
            self.paths[p] for p in images if self.paths[p].suffix.lower() in _LOSSLESS_SUFFIXES
        ]
        # In a set of score maps, an image of zeros and ones holds low scores and is not a mask.
        self._is_graded = any(
            len(np.unique(read_gray_levels(path))) > 2 and not uses_ignore_value(path)
            for path in subsample_evenly(lossless, _MAX_SAMPLED_IMAGES)
        )
        # Predictions for a subset whose masks are black for change may follow that convention.
        candidates = subsample_evenly(
            [p for p in images if p.polarity == "black"], _MAX_SAMPLED_IMAGES
        )
        white_shares = [(read_gray_levels(self.paths[p]) > 0.5).mean() for p in candidates]
        self._is_inverted = bool(candidates) and MAJORITY_SHARE < np.mean(white_shares) < 1
        if self._is_inverted:
            logger.info(
                "%s: is mostly white, so black is read as change, as in the masks", directory
            )

    def read_prediction(self, pair: ImagePair) -> Prediction:
        """Return the saved prediction for `pair`. NaN scores are not valid."""
        path, threshold = self.paths[pair], self._threshold
        if path.name == "result.json":
            change = ChangeMap.load(path)
            if threshold is None:
                return Prediction.from_change_map(change)
            return Prediction(change.score, change.score > threshold, change.valid, threshold)
        if path.suffix.lower() in _ARRAY_SUFFIXES:
            score = _read_score_array(path)
        else:
            score = read_gray_levels(path, self._is_graded)
            has_ones = not self._is_graded and (score == np.float32(1 / 255)).any()
            if has_ones and uses_ignore_value(path):
                score = np.where(score == 1, np.float32("nan"), score > 0)
            elif self._is_inverted and pair.polarity == "black":
                score = 1 - score
        threshold = _DEFAULT_THRESHOLD if threshold is None else threshold
        return Prediction(np.nan_to_num(score), score > threshold, ~np.isnan(score), threshold)


def _find_prediction_paths(directory: Path, pairs: Sequence[ImagePair]) -> dict[ImagePair, Path]:
    """Return the file, or the result.json of the result directory, that is named after each pair.

    If pairs share a name, the file's parent directories must name the subset and the fold.
    """
    parents_by_stem: dict[str, dict[Path, set[str]]] = {}
    for path in list_files(directory, (*MAP_SUFFIXES, ".json"), depth=3):
        is_result = path.name == "result.json"
        if is_result or path.suffix.lower() != ".json":
            stem = path.parent.name.removesuffix("-change") if is_result else path.stem
            parents = {part.casefold() for part in path.relative_to(directory).parts[:-1]}
            parents_by_stem.setdefault(stem.casefold(), {})[path] = parents
    qualifiers = {p: set(f"{p.subset}/{p.name}".casefold().split("/")[:-1]) for p in pairs}
    shared_qualifiers: dict[str, set[str]] = {}
    for pair, names in qualifiers.items():
        stem = pair.t0.stem.casefold()
        shared_qualifiers[stem] = shared_qualifiers.get(stem, names) & names

    result = {}
    for pair, names in qualifiers.items():
        stem = pair.t0.stem.casefold()
        required, candidates = names - shared_qualifiers[stem], parents_by_stem.get(stem, {})
        paths = [path for path, parents in candidates.items() if required <= parents]
        paths = [path for path in paths if names <= candidates[path]] or paths
        if not paths:
            name = f"{pair.subset}/{pair.name}" if required else pair.name
            raise PanochangeError(
                f"{directory}: has no prediction for a pair; add {name}.png or .npy"
            )
        if len(paths) > 1:
            raise PanochangeError(f"{paths[0]}: is for the same pair as {paths[1]}; remove one")
        result[pair] = paths[0]
    return result


def _read_score_array(path: Path) -> np.ndarray:
    try:
        with path.open("rb") as file:
            stored = np.load(file)
            if not isinstance(stored, np.ndarray):
                (stored,) = stored.values()
        score = np.atleast_2d(stored.squeeze()).astype(np.float32)
        if score.ndim != 2 or not score.size:
            raise ValueError(f"its shape is {stored.shape}")
    except _ARRAY_ERRORS as error:
        raise PanochangeError(
            f"{path}: is not a valid score map; save one numeric (H, W) array with numpy.save"
        ) from error
    return score / 255 if stored.dtype == np.uint8 and score.max() > 1 else score


class SavedLabels:
    """The object labels at `path`: one CSV file for all scenes, or a directory of numbered ones."""

    def __init__(self, path: Path) -> None:
        files = index_by_number(list_files(path, (".csv",), depth=1)) if path.is_dir() else {}
        if path.is_dir() and not files:
            raise PanochangeError(f"{path}: has no CSV with a scene's number; name the CSV itself")
        self._path = path
        self._shared_list = None if files else _read_labeled_objects(path)
        self._lists = {str(number): _read_labeled_objects(file) for number, file in files.items()}

    def find_labels(self, scene: str, xyz: np.ndarray) -> list[str]:
        """Return the label at each of the (N, 3) positions in `scene`; `unknown` without a row."""
        objects = self._shared_list or self._lists.get(scene)
        if not objects or not objects.labels:
            return [ObjectLabel.UNKNOWN] * len(xyz)
        labels: list[str] = []
        for position in xyz:
            distances = np.linalg.norm(objects.xyz - position, axis=1)
            nearest = np.flatnonzero(distances <= min(distances.min() + 1e-6, _MATCH_DISTANCE))
            candidates = {objects.labels[row] for row in nearest}
            if len(candidates) > 1:
                raise PanochangeError(
                    f"{self._path}: has two labels for the object at {position.tolist()}; "
                    "keep one, or save a CSV for each scene"
                )
            labels.append(next(iter(candidates), ObjectLabel.UNKNOWN))
        return labels


def _read_labeled_objects(path: Path) -> ObjectList:
    objects = read_objects(path)
    if objects.labels is None:
        raise PanochangeError(f"{path}: has no classification column; add the predicted labels")
    return objects
