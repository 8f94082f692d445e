"""Posed photos combined with scans: photo colors for points, and the object method `fused`."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..clouds.cloud import Cloud
from ..clouds.comparison import map_epochs
from ..clouds.rendering.panorama import render_panorama
from ..clouds.rendering.zbuffer import Viewport
from ..errors import PanochangeError
from ..geometry.pose import Pose
from ..images.reading import Source, read_photo
from ..objects.geometric.method import load_geometric
from ..objects.methods import ObjectMethod, ObjectPrediction
from ..objects.scene import IndexedScene

_PHOTO_WIDTH = 4096  # larger files are decoded at a reduced size
_DEPTH_PIXELS_PER_TURN = 1024
_MIN_ELEVATION_SINE = math.sin(math.radians(-28))  # below it, a panorama may show the ego vehicle


class PosedPhotoPair(NamedTuple):
    """A photo of each date, with its pose in the meters of that date's scan."""

    t0: Source
    t1: Source
    pose0: Pose
    pose1: Pose


def colorize_cloud(cloud: Cloud, photos: Sequence[tuple[Source, Pose]]) -> Cloud:
    """Return `cloud` with each point's color from the nearest photo in which it is visible.

    The cloud's own surfaces determine the occlusion. A point that no photo shows is black.

    Args:
        cloud: The points.
        photos: Images of the same date, each with its pose in the coordinates of `cloud.xyz`. A
            pinhole image should be a `Photo` with its calibrated camera.
    """
    rgb, nearest_m = np.zeros(cloud.xyz.shape, np.uint8), np.full(len(cloud), np.inf, np.float32)
    for source, pose in photos:
        photo = read_photo(source, width=_PHOTO_WIDTH)
        viewport = Viewport(pose, photo.rgb.shape[:2], photo.camera)
        scale = min(1.0, _DEPTH_PIXELS_PER_TURN / viewport.pixels_per_turn)
        depth_shape = tuple(max(1, round(size * scale)) for size in viewport.shape)
        depth = render_panorama(cloud, pose, depth_shape, photo.camera)
        pixels, range_m = viewport.project_points(cloud.xyz)
        is_used = (depth.find_visible_pixels(cloud.xyz) >= 0) & (range_m < nearest_m)
        if photo.valid is not None:
            is_used &= photo.valid.ravel()[pixels]
        if photo.camera.wraps:
            is_used &= cloud.xyz[:, 2] - pose.position[2] > range_m * _MIN_ELEVATION_SINE
        rgb[is_used] = photo.rgb.reshape(-1, 3)[pixels[is_used]].clip(1)  # black means no color
        nearest_m[is_used] = range_m[is_used]
    return replace(cloud, rgb=rgb)


def classify_with_photos(
    scene: IndexedScene, positions: np.ndarray, /, photo_pairs: Sequence[PosedPhotoPair] = ()
) -> list[ObjectPrediction]:
    """The method `fused`: `geometric`, with the colors of the photos if a scan has none.

    Colors that a scanner recorded are preferred, since it sees each object from many positions.

    Args:
        scene: Both scans.
        positions: (N, 3) positions of the objects, in meters with Z up.
        photo_pairs: The photos of both dates.
    """
    if not photo_pairs:
        raise PanochangeError("`method` fused needs posed photos; use geometric for scans alone")
    if not scene.has_color:
        photos = [[(p.t0, p.pose0) for p in photo_pairs], [(p.t1, p.pose1) for p in photo_pairs]]
        pair, scene = scene.pair, copy.copy(scene)  # shares the indexes and the registration
        colors = map_epochs(lambda epoch: colorize_cloud(pair.clouds[epoch], photos[epoch]).rgb)
        cloud0, cloud1 = scene.clouds
        scene.clouds = replace(cloud0, rgb=colors[0]), replace(cloud1, rgb=colors[1])
    return load_geometric()(scene, positions)


def load_fused_method() -> ObjectMethod:
    """Return the method `fused`, which takes `photo_pairs` besides the usual arguments."""
    return classify_with_photos
