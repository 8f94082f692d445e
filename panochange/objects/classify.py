"""Object-level change classification of two point clouds, with the labels of SHREC 2023."""

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike

import numpy as np
from numpy.typing import ArrayLike

from ..clouds.cloud import Cloud, CoordinateFrame
from ..clouds.io.reading import read_cloud_pair
from ..errors import PanochangeError
from ..io.atomic import StrPath
from ..labels import ObjectLabel
from .lists import LabeledObject, ObjectList, format_default_name, read_objects
from .methods import (
    DEFAULT_METHOD,
    UNKNOWN_PREDICTION,
    ObjectMethod,
    ObjectPrediction,
    load_object_method,
)
from .proposals import propose_object_positions
from .scene import IndexedScene

_COVERAGE_RADIUS_M = 3  # an object is unknown if neither cloud has points this near
_MAX_LIST_DISTANCE_M = 50  # a list is in another system if every row is farther from the clouds


def classify(
    cloud0: Cloud | StrPath,
    cloud1: Cloud | StrPath,
    objects: ObjectList | StrPath | ArrayLike | None = None,
    method: str = DEFAULT_METHOD,
    weights: StrPath | None = None,
    device: str = "auto",
    *,
    offset_m: ArrayLike = (0, 0, 0),
    align: bool = True,
    up: str | None = None,
    unit: str | None = None,
    columns: Iterable[str] = (),
) -> list[LabeledObject]:
    """Classify how each object changed between two point clouds.

    Args:
        cloud0: The earlier cloud, or its path.
        cloud1: The later cloud, or its path.
        objects: A table's path, or (N, 3) positions on the objects or at their bases, in the
            units and axes of `cloud0`'s file. None detects the changed objects.
        method: The name of an object method.
        weights: The weights file of a network.
        device: The torch device of a network, or "auto".
        offset_m: A known (3,) offset to add to `cloud1`.
        align: Whether to remove the remaining offset, rotation and drift.
        up: The files' vertical axis, as in `read_cloud`.
        unit: The files' length unit, as in `read_cloud`.
        columns: Overrides of the table's columns, such as "x=Rechtswert".

    Returns:
        One row per listed object, in order; without a list, one per changed object.

    Raises:
        PanochangeError: If an input is invalid, or the clouds cannot be registered.
    """
    if isinstance(objects, str | PathLike):
        objects = read_objects(objects, read_labels=False, columns=columns)
    elif not isinstance(objects, ObjectList | None):
        objects = _build_object_list(objects)
    object_method = load_object_method(method, weights, device)
    clouds = read_cloud_pair(cloud0, cloud1, up, unit=unit)
    scene = IndexedScene(*clouds, offset_m=offset_m, align=align)
    return classify_scene(scene, objects, object_method)


def classify_scene(
    scene: IndexedScene, objects: ObjectList | None, method: ObjectMethod
) -> list[LabeledObject]:
    """Run `classify` on an indexed scene with a loaded method.

    Args:
        scene: The two clouds.
        objects: The objects to classify; None detects the changed objects.
        method: The result of `load_object_method`.
    """
    _ = scene.pair.registration  # rejects misregistered clouds, whichever method is used
    frame = scene.clouds[0].frame
    if objects is None:
        positions = propose_object_positions(scene)
        predictions = predict_object_labels(scene, positions, method)
        unchanged = ObjectLabel.NOCHANGE, ObjectLabel.UNKNOWN
        changed = [i for i, (label, _) in enumerate(predictions) if label not in unchanged]
        objects = _build_object_list(scene.clouds[0].to_file_units(positions[changed]).round(3))
        predictions = [predictions[index] for index in changed]
    else:
        objects = _convert_to_file_units(objects, frame)
        positions = scene.clouds[0].from_file_units(objects.xyz)
        _validate_positions(scene, objects, positions)
        predictions = predict_object_labels(scene, positions, method)
    return [
        LabeledObject(name, x, y, z, str(label), round(float(confidence), 3))
        for name, (x, y, z), (label, confidence) in zip(
            objects.names, objects.xyz.tolist(), predictions, strict=True
        )
    ]


def predict_object_labels(
    scene: IndexedScene, positions: np.ndarray, method: ObjectMethod
) -> list[ObjectPrediction]:
    """Run `method` on (N, 3) `positions` in meters. Those outside both clouds are `unknown`."""
    covered = [
        index
        for index, position in enumerate(positions)
        if _has_points_near(scene, position, _COVERAGE_RADIUS_M)
    ]
    predictions = [UNKNOWN_PREDICTION] * len(positions)
    if covered:
        for index, prediction in zip(covered, method(scene, positions[covered]), strict=True):
            predictions[index] = prediction
    return predictions


def _build_object_list(positions: ArrayLike) -> ObjectList:
    message = "`objects` must be a table's path or an (N, 3) array of finite x, y and z"
    try:
        xyz = np.asarray(positions, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise PanochangeError(message) from error
    xyz = np.atleast_2d(xyz) if xyz.size else xyz.reshape(0, 3)
    if xyz.shape[1:] != (3,) or not np.isfinite(xyz).all():
        raise PanochangeError(message)
    return ObjectList([format_default_name(index) for index in range(len(xyz))], xyz)


def _convert_to_file_units(objects: ObjectList, frame: CoordinateFrame) -> ObjectList:
    """Convert the columns whose titles state another unit than that of the cloud's file."""
    units = zip(objects.unit_m, frame.unit_m, strict=True)
    scales = np.array([(stated or file_unit) / file_unit for stated, file_unit in units])
    scales[abs(scales - 1) < 1e-5] = 1  # titles say "ft" for the US survey foot too
    return replace(objects, xyz=objects.xyz * scales, unit_m=frame.unit_m)


def _has_points_near(scene: IndexedScene, position: np.ndarray, radius_m: float) -> bool:
    return any(len(scene.crop(epoch, position, radius_m)) for epoch in (0, 1))


def _validate_positions(scene: IndexedScene, objects: ObjectList, positions: np.ndarray) -> None:
    """Reject a list in another coordinate system. A single outlying row is only `unknown`."""
    radii_m = _COVERAGE_RADIUS_M, _MAX_LIST_DISTANCE_M
    if not len(objects) or any(_has_points_near(scene, p, r) for r in radii_m for p in positions):
        return
    cloud = scene.clouds[0]
    center = cloud.to_file_units(cloud.xyz.mean(axis=0))
    source = objects.sources[0] if objects.sources else "`objects`, row 1"
    raise PanochangeError(
        f"{source}: {_format_point(objects.xyz[0])} and all other rows are far from the clouds, "
        f"which are around {_format_point(center)}; use the clouds' coordinate system and units"
    )


def _format_point(xyz: np.ndarray) -> str:
    return "({:.10g}, {:.10g}, {:.10g})".format(*xyz.round(1))
