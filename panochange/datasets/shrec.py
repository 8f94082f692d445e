"""Datasets of labeled point clouds: SHREC 2023's two layouts, and the simulator's."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..clouds.io.paths import LAS_SUFFIXES
from ..errors import PanochangeError
from ..io.atomic import StrPath
from ..io.versioning import check_format_version
from .image_pairs import ImagePair, read_image_pairs
from .listing import check_dataset_root, list_files, list_subdirectories

if TYPE_CHECKING:
    from ..geometry.pose import Pose

_LAYOUTS = (("2016", "2020", False), ("time_a", "time_b", True))  # t0, t1, and whether Y is up


@dataclass(frozen=True)
class SceneFiles:
    """The files of one scene.

    Attributes:
        name: The scene's number.
        t0: The earlier cloud.
        t1: The later cloud.
        train: The list of training objects, if any.
        test: The list of test objects, if any.
        up: The clouds' vertical axis. None means z, which `read_cloud` then validates.
        unit: The unit of the clouds' coordinates, as in `read_cloud`.
        photos: The scene's panoramas and their mask, if any.
        poses: The poses of `photos.t0` and, if known, `photos.t1`. Each position is in the file
            coordinates of its own date's cloud.
    """

    name: str
    t0: Path
    t1: Path
    train: Path | None
    test: Path | None
    up: str | None
    unit: str | None = None
    photos: ImagePair | None = None
    poses: tuple[Pose, ...] = ()


def has_scenes(root: StrPath) -> bool:
    """Return whether the directory `root` has the layout of a point cloud dataset."""
    names = list_subdirectories(check_dataset_root(root))
    return any(name.startswith("labeled_point_lists") for name in names)


def read_scenes(root: StrPath, up: str | None = None, unit: str | None = None) -> list[SceneFiles]:
    """Return the scenes that have an object list, in numerical order.

    Args:
        root: The dataset's directory.
        up: The clouds' vertical axis, to override the layout's.
        unit: The unit of the clouds' coordinates, as in `read_cloud`.
    """
    directories = list_subdirectories(check_dataset_root(root))
    layouts = [layout for layout in _LAYOUTS if directories.keys() >= set(layout[:2])]
    if len(layouts) > 1:
        raise PanochangeError(f"{root}: contains both of SHREC's sets; move one of them out")
    train, test = (
        index_by_number(
            path
            for name, directory in directories.items()
            if name.startswith(f"labeled_point_lists_{split}")
            for path in list_files(directory, (".csv",), depth=1)
        )
        for split in ("train", "test")
    )
    if not layouts or not (train or test):
        raise PanochangeError(
            f"{root}: is not a point cloud dataset; it needs 2016 and 2020 (or time_a and time_b) "
            "beside labeled_point_lists_train or labeled_point_lists_test"
        )
    *dates, is_y_up = layouts[0]
    clouds = {date: index_by_number(list_files(directories[date], LAS_SUFFIXES)) for date in dates}
    pairs = read_image_pairs(directories["photos"], "white") if "photos" in directories else []
    photos = {int(pair.name): pair for pair in pairs if pair.name.isdecimal()}

    scenes = []
    for number, list_path in sorted((train | test).items()):
        absent = [
            f"{directories[date]}: has no cloud" for date in dates if number not in clouds[date]
        ]
        if pairs and number not in photos:
            absent.append(f"{directories['photos']}: has no pair")
        if absent:
            raise PanochangeError(
                f"{absent[0]} of scene {number}; add it, or remove {list_path.name}"
            )
        (t0, t1), pair = (clouds[date][number] for date in dates), photos.get(number)
        poses = read_poses(Path(root, "poses", f"{pair.name}.json")) if pair else ()
        lists = train.get(number), test.get(number)
        scenes.append(SceneFiles(str(number), t0, t1, *lists, up, unit, pair, poses))
    if up is None and is_y_up:
        up = _infer_y_direction(scenes[0].t0, unit)
    return [replace(scene, up=up) for scene in scenes]


def index_by_number(paths: Iterable[Path]) -> dict[int, Path]:
    """Return `paths` by the first run of digits in their stems, omitting those without digits."""
    files: dict[int, Path] = {}
    for path in paths:
        digits = re.search(r"\d+", path.stem)
        if digits and (first := files.setdefault(int(digits[0]), path)) != path:
            raise PanochangeError(f"{path}: has the number of {first.name}; remove one of them")
    return files


def read_poses(path: Path) -> tuple[Pose, ...]:
    """Return the poses `t0` and, if present, `t1` of a scene's pose file."""
    try:
        content = json.loads(path.read_bytes())
        check_format_version(content, path)
        return tuple(
            _deserialize_pose(content[key]) for key in ("t0", "t1")[: 1 + ("t1" in content)]
        )
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise PanochangeError(
            f"{path}: is missing or damaged ({error!r}); it needs format_version, and t0 with "
            "at, and either heading_deg or quaternion"
        ) from error


def _deserialize_pose(content: Mapping[str, Any]) -> Pose:
    from ..geometry.pose import Pose  # loads scipy.spatial, which image datasets do not need

    position = np.asarray_chkfinite(content["at"], float).reshape(3)
    if "quaternion" in content:
        return Pose.from_quaternion(position, np.asarray_chkfinite(content["quaternion"], float))
    angles_deg = content["heading_deg"], content.get("pitch_deg", 0), content.get("roll_deg", 0)
    return Pose.from_angles(position, *np.asarray_chkfinite(angles_deg, float))


def _infer_y_direction(path: Path, unit: str | None) -> str:
    """Return "y" or "-y" as the up axis, given that most points of a street are near the ground."""
    from ..clouds.io.reading import read_cloud

    heights = read_cloud(path, up="z", unit=unit).xyz[:, 1]
    low, median, high = np.quantile(heights, [0.01, 0.5, 0.99]) if len(heights) else (0, 0, 0)
    return "y" if median - low <= high - median else "-y"
