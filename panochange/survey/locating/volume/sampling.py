"""Samples posed panoramas on a voxel grid beside the route."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from ....geometry.camera import Camera
from ....geometry.pose import Pose
from ....geometry.raster import resize_nearest
from ....labels import ALL_CLASSES, TRANSIENT_CLASSES
from ..views import NOT_COMPARED

VOXEL_SIZE_M, VOXEL_HEIGHT_M = 0.08, 0.125
LEVEL_COUNT, LOWEST_LEVEL_M = 32, -0.1  # relative to the ground
VIEW_COUNT = 5  # per voxel and date
# The values of a band's fourth channel.
INVALID, STATIC, TRANSIENT = 0, 128, 255
# Below the band is the capture vehicle. A vertical line maps linearly to one of its columns.
_BAND_CAMERA, _BAND_SHAPE = Camera("cylindrical", True, 25.5, -34.0), (188, 1024)
_LOG_INTENSITIES = np.log(np.arange(256, dtype=np.float32) + 48)
# From logarithmic RGB, in which lighting is an offset, to brightness and two color differences.
_OPPONENT_MATRIX = np.array([[43, 43, 43], [110, -110, 0], [-55, -55, 110]], np.float32)
_OPPONENT_OFFSETS = np.array([[-490], [128], [128]], np.float32)


class Band(NamedTuple):
    """The part of a panorama near the horizon, in world axes.

    Attributes:
        position: (3,) the camera's position.
        pixels: uint8 (h, w + 1, 4): three opponent colors, and `INVALID`, `STATIC` or `TRANSIENT`.
            The last column repeats the first.
        mean_color: (3,) the mean of the valid pixels' opponent colors.
    """

    position: np.ndarray
    pixels: np.ndarray
    mean_color: np.ndarray


@dataclass(frozen=True, eq=False)
class Grid:
    """Voxels on one side of the route, indexed by (along the route, away from it, level).

    Attributes:
        origin: (3,) the corner on the ground where the first two indices are 0.
        steps: (3, 3) the world displacement per index. The last row is vertical.
        shape: The number of voxels along the route and away from it.
    """

    origin: np.ndarray
    steps: np.ndarray
    shape: tuple[int, int]

    def convert_to_world(self, indices: np.ndarray) -> np.ndarray:
        """Return the world points at (..., 3) continuous indices; a voxel's center is at 0.5."""
        return self.origin + np.array([0, 0, LOWEST_LEVEL_M]) + indices @ self.steps

    def convert_to_indices(self, points: np.ndarray) -> np.ndarray:
        """Invert `convert_to_world`."""
        return (points - self.convert_to_world(np.zeros(3))) @ np.linalg.inv(self.steps)


def build_band(rgb: np.ndarray, camera: Camera, pose: Pose, classes: np.ndarray | None) -> Band:
    """Return the band of a uint8 (H, W, 3) panorama, whose class map may be of any size."""
    vectors = _get_band_rays() @ pose.rotation.astype(np.float32)
    x, y = camera.project(vectors, rgb.shape)
    states: np.ndarray = np.full(rgb.shape[:2], STATIC, np.uint8)
    if classes is not None:
        table = np.full(256, STATIC, np.uint8)
        table[[ALL_CLASSES.index(name) for name in TRANSIENT_CLASSES]] = TRANSIENT
        table[NOT_COMPARED] = INVALID
        states = resize_nearest(table[classes], rgb.shape[:2])
    maps = (x - 0.5).astype(np.float32), (y - 0.5).astype(np.float32)
    states = np.asarray(cv2.remap(states, *maps, cv2.INTER_NEAREST, borderMode=cv2.BORDER_WRAP))
    states[(x < 0) | (x > rgb.shape[1]) | (y < 0) | (y > rgb.shape[0])] = INVALID
    rgb = cv2.remap(rgb, *maps, cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP)
    colors = cv2.transform(
        cv2.LUT(rgb, _LOG_INTENSITIES), np.hstack([_OPPONENT_MATRIX, _OPPONENT_OFFSETS])
    )
    # A voxel is about two pixels high.
    colors = cv2.blur(colors, (1, 3)) + colors
    pixels = cv2.merge([cv2.convertScaleAbs(colors.clip(min=0), alpha=0.5), states])
    return Band(pose.position, pixels, np.array(cv2.mean(pixels, states)[:3]))


def sample_bands(bands: Sequence[Band], grid: Grid) -> np.ndarray:
    """Return what the `VIEW_COUNT` frames nearest along the route show at each voxel.

    Args:
        bands: The frames of one date.
        grid: The voxels.

    Returns:
        uint8 (VIEW_COUNT, 4, along, away * LEVEL_COUNT) values of `Band.pixels`. The views are in
        no particular order, and are `INVALID` if there are too few frames.
    """
    length, depth = grid.shape
    samples = np.zeros((VIEW_COUNT, 4, length, depth * LEVEL_COUNT), np.uint8)
    offsets = grid.convert_to_indices(np.array([band.position for band in bands]))[:, 0]
    order = offsets.argsort(kind="stable")
    # Of two frames that are VIEW_COUNT apart, the second replaces the first midway between them.
    switches = (offsets[order[VIEW_COUNT:]] + offsets[order[:-VIEW_COUNT]]) / 2
    bounds = [0] * VIEW_COUNT + switches.clip(0, length).astype(int).tolist()
    bounds += [length] * VIEW_COUNT
    indices = np.moveaxis(np.indices((length, depth, 1)), 0, -1)[:, :, 0] + 0.5
    feet = grid.convert_to_world(indices)
    levels = np.arange(LEVEL_COUNT, dtype=np.float32)
    for rank, index in enumerate(order):
        start, stop = bounds[rank], bounds[rank + VIEW_COUNT]
        if start == stop:
            continue
        vectors = (feet[start:stop] - bands[index].position).astype(np.float32)
        x, y = _BAND_CAMERA.project(vectors, _BAND_SHAPE)
        _, y_above = _BAND_CAMERA.project(vectors + grid.steps[2].astype(np.float32), _BAND_SHAPE)
        columns = np.repeat((x - 0.5) % _BAND_SHAPE[1], LEVEL_COUNT, axis=1)
        rows = (y - 0.5)[..., None] + (y_above - y)[..., None] * levels
        pixels = cv2.remap(
            bands[index].pixels, columns, rows.reshape(columns.shape), cv2.INTER_LINEAR
        )
        samples[rank % VIEW_COUNT, :, start:stop] = cv2.split(pixels)
    return samples


@cache
def _get_band_rays() -> np.ndarray:
    rays = _BAND_CAMERA.compute_rays(_BAND_SHAPE)
    return np.concatenate([rays, rays[:, :1]], axis=1)
