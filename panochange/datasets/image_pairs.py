"""Datasets of labeled image pairs. The cards in datasets/ describe the layouts."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from ..errors import PanochangeError
from ..images.reading import read_photo
from ..io.atomic import StrPath
from ..io.images import (
    IMAGE_SUFFIXES,
    GroundTruth,
    check_polarity,
    read_gray_levels,
    read_ground_truth,
    resolve_polarity,
)
from .folds import compute_pcd_fold
from .listing import check_dataset_root, list_files, list_subdirectories

SPLITS = ("train", "val", "test")
MAJORITY_SHARE = 0.6  # masks with a greater share of white may have black for change
_MASK_DIRECTORIES = ("mask", "masks", "ground_truth", "gt")
_FOLD_DIRECTORY = re.compile(r"set(\d+)", re.IGNORECASE)
_MAX_SAMPLED_MASKS, _MAX_SAMPLED_PAIRS = 100, 10
_MIN_DIFFERENCE_RATIO = 1.5  # of the color difference under black to that under white


@dataclass(frozen=True)
class ImagePair:
    """The files of two images of one location, and of their ground-truth mask.

    Attributes:
        name: Unique within the subset.
        subset: The name of the dataset's part, such as "TSUNAMI".
        t0: The image in whose frame the mask is.
        t1: The other image.
        mask: The ground truth.
        fold: The published fold that tests this pair, if any.
        polarity: The color of change in the mask, "white" or "black".
        has_ignore_value: Whether the subset's masks have classes 0 and 1, and 255 for "ignore".
    """

    name: str
    subset: str
    t0: Path
    t1: Path
    mask: Path
    fold: int | None = None
    polarity: str = "white"
    has_ignore_value: bool = False

    def read_ground_truth(self) -> GroundTruth:
        """Return the bool (H, W) arrays `changed` and `valid`. Only valid pixels are labeled."""
        truth = read_ground_truth(self.mask, self.polarity, self.has_ignore_value)
        is_all_black = np.all(truth.changed == (self.polarity == "black")) and truth.valid.all()
        if is_all_black and read_gray_levels(self.mask).any():  # class indices, perhaps
            raise PanochangeError(f"{self.mask}: is dark gray; save masks as 0/1 or 0/255")
        return truth


def read_image_pairs(
    root: StrPath, polarity: str | None = None, split: str = "test"
) -> list[ImagePair]:
    """Return the pairs of every subset under `root`.

    Args:
        root: The dataset's directory.
        polarity: The color of change, "white" or "black". By default it is inferred per subset.
        split: "train", "test" or "all", for a subset with train/ and test/ directories. A subset
            with fold directories (set0, set1...) always gives each fold's test pairs.
    """
    root = check_dataset_root(root)
    check_polarity(polarity)
    subsets: dict[str, list[Path]] = {}
    for directory in _find_pair_directories(root):
        subsets.setdefault(_get_subset_name(root, directory), []).append(directory)
    if not subsets:
        raise PanochangeError(
            f"{root}: contains no dataset; it needs the directories t0, t1 and mask, "
            "or SHREC's layout"
        )
    pairs = []
    for subset, directories in subsets.items():
        split_name = "test" if len(set(map(_parse_fold, directories))) > 1 else split
        if split_name == "test" and all(path.name.lower() != "test" for path in directories):
            split_name = "val"
        selected = [path for path in directories if path.name.lower() == split_name] or directories
        found = [pair for path in selected for pair in _list_pairs(path, subset, len(selected) > 1)]
        color, has_ignore_value = _infer_mask_encoding(
            subsample_evenly(found, _MAX_SAMPLED_MASKS), polarity
        )
        pairs += [replace(p, polarity=color, has_ignore_value=has_ignore_value) for p in found]
    return pairs


def subsample_evenly[Item](items: Sequence[Item], max_count: int) -> Sequence[Item]:
    """Return at most `max_count` of `items`, at a constant stride."""
    return items[:: max(1, math.ceil(len(items) / max_count))]


def _infer_mask_encoding(pairs: Sequence[ImagePair], polarity: str | None) -> tuple[str, bool]:
    """Return the color of change, and whether 255 means "ignore". Black needs evidence."""
    white_share = 0.0
    for pair in pairs:
        is_white, valid = read_ground_truth(pair.mask)
        if not valid.all():
            return polarity or "white", True
        white_share += np.count_nonzero(is_white) / is_white.size / len(pairs)
    may_be_black = polarity is None and white_share > MAJORITY_SHARE
    # Change covers 28 % of PCD, whose copies have either polarity.
    if may_be_black and (_is_pcd(pairs[0].subset) or _is_black_changed(pairs)):
        return "black", False
    return resolve_polarity(polarity, white_share, pairs[0].mask.parent), False


def _is_black_changed(pairs: Sequence[ImagePair]) -> bool:
    """Return whether the dates differ more under the masks' black, in color and in texture.

    Color alone would select an unchanged sky in different weather.
    """
    sums = np.zeros((2, 3))  # per mask color: pixel count, color difference, texture difference
    for pair in subsample_evenly(pairs, _MAX_SAMPLED_PAIRS):
        is_white = pair.read_ground_truth().changed
        rgb0, rgb1 = (
            cv2.resize(read_photo(path).rgb, is_white.shape[::-1]) for path in (pair.t0, pair.t1)
        )
        difference = rgb0.astype(np.float32) - rgb1
        laplacian = cv2.Laplacian(difference.mean(axis=2), cv2.CV_32F)
        for column, weights in enumerate((np.ones(is_white.shape), difference, laplacian)):
            magnitude = abs(weights).reshape(is_white.size, -1).mean(axis=1)
            sums[:, column] += np.bincount(is_white.ravel(), magnitude, minlength=2)
    black, white = sums[:, 1:] / np.maximum(sums[:, :1], 1)
    return bool(black[0] > _MIN_DIFFERENCE_RATIO * white[0] and black[1] >= white[1])


def _is_pcd(subset: str) -> bool:
    return subset.split("/")[-1].upper() in ("TSUNAMI", "GSV")


def _find_pair_directories(directory: Path, depth: int = 4) -> Iterator[Path]:
    subdirectories = list_subdirectories(directory)
    if "t0" in subdirectories or "t1" in subdirectories:
        yield directory
    elif depth:
        for path in subdirectories.values():
            yield from _find_pair_directories(path, depth - 1)


def _get_subset_name(root: Path, directory: Path) -> str:
    relative, absolute = (
        [
            part
            for part in path.parts
            if not (part.lower() in SPLITS or _FOLD_DIRECTORY.fullmatch(part))
        ]
        for path in (directory.relative_to(root), root.resolve())
    )
    return "/".join(relative or absolute[-1:])


def _parse_fold(directory: Path) -> int | None:
    parent_match = _FOLD_DIRECTORY.fullmatch(directory.parent.name)
    match = parent_match or _FOLD_DIRECTORY.fullmatch(directory.name)
    return int(match[1]) if match else None


def _list_pairs(directory: Path, subset: str, prefix_names: bool) -> Iterator[ImagePair]:
    subdirectories = list_subdirectories(directory)
    names = "t0", "t1", next((name for name in _MASK_DIRECTORIES if name in subdirectories), "mask")
    if absent := [name for name in names if name not in subdirectories]:
        raise PanochangeError(
            f"{directory}: has no {absent[0]} directory; it needs t0, t1 and mask"
        )
    indexes = {subdirectories[name]: _index_by_stem(subdirectories[name]) for name in names}
    stems = sorted({stem for files in indexes.values() for stem in files})
    if not stems:
        raise PanochangeError(f"{subdirectories['t0']}: contains no images; add the earlier ones")
    for subdirectory, files in indexes.items():
        if missing := [stem for stem in stems if stem not in files]:
            remainder = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
            raise PanochangeError(
                f"{subdirectory}: has no image for pair {missing[0]}{remainder}; "
                "add it, or remove the pair from all three directories"
            )
    fold = _parse_fold(directory)
    prefix = f"{directory.name if fold is None else f'set{fold}'}/" if prefix_names else ""
    for stem in stems:
        t0, t1, mask = (files[stem] for files in indexes.values())
        has_pcd_id = fold is None and _is_pcd(subset) and stem.isdecimal()
        published_fold = compute_pcd_fold(int(stem)) if has_pcd_id else fold
        yield ImagePair(prefix + t0.stem, subset, t0, t1, mask, published_fold)


def _index_by_stem(directory: Path) -> dict[str, Path]:
    # Some copies of PCD have a second set of masks in mask/bmp, and some have only that set.
    paths = list_files(directory, IMAGE_SUFFIXES) or list_files(directory, IMAGE_SUFFIXES, depth=1)
    files: dict[str, Path] = {}
    for path in paths:
        if (first := files.setdefault(path.stem.casefold(), path)) != path:
            raise PanochangeError(f"{path}: has the same stem as {first.name}; remove one of them")
    return files
