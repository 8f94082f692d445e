"""`project`: images of a point cloud or of its files."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ..errors import PanochangeError
from ..geometry.camera import Camera
from ..geometry.pose import Pose
from ..io.atomic import StrPath
from .cloud import Cloud, compute_bounds, subsample_rows
from .io.errors import EmptyCloudError
from .io.tile_index import TileIndex, open_tile_index
from .rendering.panorama import MAX_WIDTH, CloudPanorama, render_panorama, validate_width
from .rendering.streaming import render_streamed_panorama
from .rendering.zbuffer import SPHERE
from .viewpoints import parse_positions, select_viewpoint, validate_viewpoint

MIN_STREAMED_POINTS = 5_000_000


def project(
    cloud: Cloud | StrPath,
    at: Pose | ArrayLike | None = None,
    width: int = 4096,
    heading_deg: float = 0.0,
    *,
    pitch_deg: float = 0.0,
    roll_deg: float = 0.0,
    camera: Camera = SPHERE,
    height: int | None = None,
    fill: bool = True,
    up: str | None = None,
    unit: str | None = None,
) -> CloudPanorama:
    """Render color, range and point-index images of a cloud.

    Args:
        cloud: A cloud, or a path. Large LAS and LAZ files and directories of tiles are streamed.
        at: A (3,) position or a full pose. The position is in the coordinates of `cloud.xyz`, or
            for a path in the file's; the rotation always refers to axes with Z up.
            None selects a sensor position or else a free position at camera height.
        width: The image width in pixels.
        heading_deg: The bearing of the camera's forward axis, clockwise from +Y.
        pitch_deg: Its elevation.
        roll_deg: The rotation about it that lowers the camera's right side.
        camera: The projection. The default is the full sphere.
        height: The image height in pixels. None gives square pixels.
        fill: Whether to close the gaps between points. Without it, each point covers one pixel.
        up: For a path, as in `read_cloud`.
        unit: For a path, as in `read_cloud`.

    Returns:
        The images. For a path, `index` counts the file's records, including excluded ones.

    Raises:
        PanochangeError: If an argument is invalid, or the viewpoint is far outside the cloud.
    """
    validate_width(width)
    shape = _compute_square_pixel_height(camera, width) if height is None else height, width
    if not 1 <= shape[0] <= min(MAX_WIDTH, MAX_WIDTH**2 // 2 // width):
        raise PanochangeError(f"`height` is out of range for `width` {width}; got {shape[0]}")
    angles_deg = {"heading_deg": heading_deg, "pitch_deg": pitch_deg, "roll_deg": roll_deg}
    for name, angle_deg in angles_deg.items():
        if not math.isfinite(angle_deg):
            raise PanochangeError(f"`{name}` must be finite; got {angle_deg}")
        if angle_deg and isinstance(at, Pose):
            raise PanochangeError(f"`{name}` cannot be combined with a full pose as `at`")
    rotation = Pose.from_angles(np.zeros(3), **angles_deg).rotation
    if isinstance(at, Pose):
        rotation = at.rotation
        at = at.position
    position = None if at is None else parse_positions(at)[0]

    source = cloud if isinstance(cloud, Cloud) else open_tile_index(cloud, up, unit)
    if isinstance(source, TileIndex):
        position = None if position is None else source.frame.to_meters(position)
        is_small = source.point_count < MIN_STREAMED_POINTS or source.tiles[0].cloud is not None
        if is_small and len(source.tiles) == 1:
            source = source.read_all()
    pose = Pose(_resolve_position(source, position), rotation)
    if isinstance(source, TileIndex):
        return render_streamed_panorama(source, pose, shape, camera, fill)
    view = render_panorama(source, pose, shape, camera, fill)
    if source is cloud or source.source_index is None:
        return view
    return replace(view, index=np.r_[source.source_index, np.int32(-1)].take(view.index))


def _compute_square_pixel_height(camera: Camera, width: int) -> int:
    """Return the height at which pixels on the forward axis are square."""
    x, y = camera.project(np.array([[0, 1, 0], [1e-6, 1, 0], [0, 1, -1e-6]]), (1, width))
    return max(1, round((x[1] - x[0]) / (y[2] - y[0])))


def _resolve_position(source: Cloud | TileIndex, position: np.ndarray | None) -> np.ndarray:
    """Return the validated `position` in meters, or select one if it is None."""
    if isinstance(source, Cloud):
        if not len(source):
            raise EmptyCloudError(source.name)
        bounds = compute_bounds(subsample_rows(source.xyz, 100_000))
        position = select_viewpoint(source) if position is None else position
    else:
        bounds = source.bounds
        if position is None:
            position = select_viewpoint(Cloud(source.read_sample(1), scanner=source.trajectory))
    validate_viewpoint(position, bounds, source.frame, source.name)
    return position
