"""The viewpoints from which a scene is scored. Each is rendered once, for all methods."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..clouds.cloud import Cloud
from ..clouds.rendering.panorama import CloudPanorama, render_panorama_pair
from ..clouds.viewpoints import find_free_viewpoints, find_sensor_positions, subsample_trajectory
from ..geometry.camera import Camera, Shape
from ..geometry.pose import Pose
from ..objects.scene import IndexedScene
from .object_map import ObjectMap

_PANORAMA_SHAPE, _CANDIDATE_SHAPE = (1024, 2048), (256, 512)
_CANDIDATE_COUNT = 3
_PREFERRED_DISTANCE_M = 6.0  # from a viewpoint to the object that it is selected for
_MAX_DISTANCE_M = 14.0  # to any other object that it covers
_CROP_RADIUS_M = 25.0
_MIN_VISIBLE_SHARE = 0.25  # of an object's points, of which about half are self-occluded


class EvaluationViewpoint(NamedTuple):
    """Both dates' panoramas, whose `index` refers to the whole clouds, and their scored objects."""

    panoramas: tuple[CloudPanorama, CloudPanorama]
    object_map: ObjectMap


def render_photo_viewpoint(
    scene: IndexedScene, positions: np.ndarray, pose: Pose, shape: Shape
) -> EvaluationViewpoint:
    """Render the objects at (N, 3) `positions` in meters, in a panorama of `shape` from `pose`."""
    panoramas = render_panorama_pair(
        _get_registered_clouds(scene), pose, shape, Camera.from_strip(shape)
    )
    members = enumerate(map(scene.find_object_indices, positions))
    return EvaluationViewpoint(panoramas, _build_object_map(scene, panoramas, members))


def select_viewpoints(scene: IndexedScene, positions: np.ndarray) -> Iterator[EvaluationViewpoint]:
    """Yield viewpoints that cover each object at (N, 3) `positions` once, without using labels."""
    registered = _get_registered_clouds(scene)
    members = list(map(scene.find_object_indices, positions))
    remaining = {
        index: np.concatenate([registered[epoch].xyz[indices[epoch]] for epoch in (0, 1)])
        for index, indices in enumerate(members)
        if any(map(len, indices))
    }
    while remaining:
        target = next(iter(remaining))
        crops = [scene.crop(epoch, positions[target], _CROP_RADIUS_M) for epoch in (0, 1)]
        clouds = [cloud.subset(crop) for cloud, crop in zip(registered, crops, strict=True)]
        covered = {target}
        if all(map(len, clouds)):
            candidates = [
                (pose, _measure_object_visibility(pose, clouds, remaining))
                for pose in map(Pose.from_angles, _list_candidates(clouds, positions[target]))
            ]
            pose, shares = max(
                candidates,
                key=lambda item: (
                    min(item[1][target], _MIN_VISIBLE_SHARE),
                    len(_list_visible(item[1])),
                ),
            )
            covered.update(_list_visible(shares))
            rendered = render_panorama_pair(clouds, pose, _PANORAMA_SHAPE)
            panorama0, panorama1 = (
                replace(panorama, index=np.r_[crop, -1].astype(np.int32)[panorama.index])
                for panorama, crop in zip(rendered, crops, strict=True)
            )
            panoramas, scored = (panorama0, panorama1), ((i, members[i]) for i in sorted(covered))
            yield EvaluationViewpoint(panoramas, _build_object_map(scene, panoramas, scored))
        remaining = {index: xyz for index, xyz in remaining.items() if index not in covered}


def _get_registered_clouds(scene: IndexedScene) -> list[Cloud]:
    return [
        replace(cloud, xyz=xyz) for cloud, xyz in zip(scene.clouds, scene.pair.xyz, strict=True)
    ]


def _build_object_map(
    scene: IndexedScene,
    panoramas: Sequence[CloudPanorama],
    members: Iterable[tuple[int, Sequence[np.ndarray]]],
) -> ObjectMap:
    """Build the map of `members`: each object's index, and its point indices at both dates."""
    point_objects = [np.full(len(cloud), -1, np.int32) for cloud in scene.clouds]
    for object_index, point_indices in members:
        for objects, indices in zip(point_objects, point_indices, strict=True):
            objects[indices] = object_index
    return ObjectMap.from_panoramas(panoramas, point_objects)


def _list_candidates(clouds: Sequence[Cloud], position: np.ndarray) -> np.ndarray:
    """Return (n, 3) viewpoints for an object: on the trajectory if known, or else in free space."""
    trajectory = find_sensor_positions(clouds[0])
    candidates = (
        find_free_viewpoints([cloud.xyz for cloud in clouds])
        if trajectory is None
        else subsample_trajectory(trajectory)
    )
    distances_m = np.linalg.norm(candidates[:, :2] - position[:2], axis=1)
    return candidates[np.argsort(np.abs(distances_m - _PREFERRED_DISTANCE_M))[:_CANDIDATE_COUNT]]


def _measure_object_visibility(
    pose: Pose, clouds: Sequence[Cloud], object_points: dict[int, np.ndarray]
) -> dict[int, float]:
    """Return the share of each object's points that is unoccluded from `pose` at both dates."""
    panoramas = render_panorama_pair(clouds, pose, _CANDIDATE_SHAPE)
    return {
        index: float(np.all([p.find_visible_pixels(xyz) >= 0 for p in panoramas], axis=0).mean())
        if np.linalg.norm(xyz[0, :2] - pose.position[:2]) < _MAX_DISTANCE_M
        else 0.0
        for index, xyz in object_points.items()
    }


def _list_visible(visible_shares: dict[int, float]) -> list[int]:
    return [index for index, share in visible_shares.items() if share >= _MIN_VISIBLE_SHARE]
