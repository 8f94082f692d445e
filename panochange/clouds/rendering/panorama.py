"""Color, range and point-index images of a cloud from a posed camera."""

import json
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...errors import PanochangeError
from ...geometry.camera import Camera, Shape
from ...geometry.pose import Pose, compute_euler_angles
from ...geometry.raster import resize_nearest
from ...io.atomic import StrPath, write_directory_atomically
from ...io.images import write_image
from ...results.serialization import serialize_camera
from ..cloud import Cloud, CoordinateFrame
from .shading import EMPTY_RGB, colorize_ranges, shade_panorama
from .splatting import fill_panorama_holes
from .zbuffer import SPHERE, Viewport, ZBuffer

FORMAT_VERSION = 1
MAX_WIDTH = 16384
_MARGIN_FRACTION = 0.125  # points this far outside the image still contribute their splats
_OCCLUSION_TOLERANCE_M = 0.05
_SLANT_TOLERANCE_PX = 4  # a slanted surface spans this many pixel widths of depth within one pixel


@dataclass(frozen=True, eq=False, repr=False)
class CloudPanorama:
    """A cloud as one camera sees it.

    Attributes:
        rgb: (H, W, 3) uint8 colors.
        range_m: (H, W) float32 distances from the camera, inf where empty.
        index: (H, W) int32 index of the point in each pixel, -1 where empty.
        pose: The camera's pose in meters with Z up.
        camera: The projection.
        frame: The coordinate frame of the cloud's file.
    """

    rgb: np.ndarray
    range_m: np.ndarray
    index: np.ndarray
    pose: Pose
    camera: Camera = SPHERE
    frame: CoordinateFrame = field(default_factory=CoordinateFrame)

    def __repr__(self) -> str:
        (height, width), position = self.index.shape, self.pose.position.tolist()
        return f"<CloudPanorama {width}x{height} from {position}, {self.valid.mean():.0%} filled>"

    @property
    def valid(self) -> np.ndarray:
        """(H, W) bool, True where a pixel shows a point."""
        return self.index >= 0

    def find_visible_pixels(self, xyz: np.ndarray) -> np.ndarray:
        """Return the (N,) flat pixel indices of (N, 3) points; -1 if occluded or out of view."""
        viewport = Viewport(self.pose, self.index.shape, self.camera)
        pixels, range_m = viewport.project_points(xyz)
        pixel_rad = math.tau / min(viewport.pixels_per_turn, max(self.index.shape[1], 2048))
        tolerance_m = _OCCLUSION_TOLERANCE_M + range_m * (_SLANT_TOLERANCE_PX * pixel_rad)
        return np.where(range_m <= self.range_m.ravel()[pixels] + tolerance_m, pixels, -1)

    def points_in(self, mask: np.ndarray, cloud: Cloud) -> np.ndarray:
        """Return (N,) bool: which points of `cloud` are visible in an image mask of any size."""
        flat_mask = resize_nearest(np.asarray(mask) > 0, self.index.shape).ravel()
        return np.r_[flat_mask, False][self.find_visible_pixels(cloud.xyz)]

    def save(self, output_directory: StrPath, overwrite: bool = False) -> None:
        """Write colour.png, range.png, range.npy, index.npy and view.json."""
        heading_deg, pitch_deg, roll_deg = (
            round(angle, 9) + 0.0 for angle in compute_euler_angles(self.pose.rotation)
        )
        summary = {
            "format_version": FORMAT_VERSION,
            "at": self.frame.to_file(self.pose.position).tolist(),
            "up": self.frame.up,
            "heading_deg": heading_deg % 360,
            "pitch_deg": pitch_deg,
            "roll_deg": roll_deg,
            "camera": serialize_camera(self.camera),
            "width": self.index.shape[1],
            "height": self.index.shape[0],
            "filled_share": float(self.valid.mean()),
        }
        with write_directory_atomically(output_directory, overwrite) as directory:
            write_image(directory / "colour.png", self.rgb, compress_level=1)
            write_image(directory / "range.png", colorize_ranges(self.range_m), compress_level=1)
            np.save(directory / "range.npy", self.range_m)
            np.save(directory / "index.npy", self.index)
            (directory / "view.json").write_text(json.dumps(summary, indent=1), encoding="utf-8")


def create_viewport(pose: Pose, shape: Shape, camera: Camera = SPHERE) -> Viewport:
    """Return the grid to render on: the image, with a margin on each side that is not closed."""
    viewport = Viewport(pose, shape, camera)
    if viewport.is_full_sphere:
        return viewport
    rows, columns = (round(size * _MARGIN_FRACTION) for size in shape[:2])
    return replace(viewport, margin_px=(rows, 0 if camera.wraps else columns))


def render_panorama(
    cloud: Cloud, pose: Pose, shape: Shape, camera: Camera = SPHERE, fill: bool = True
) -> CloudPanorama:
    """Render a cloud. One without color is shaded by height, intensity and depth edges.

    Args:
        cloud: The points, possibly none.
        pose: The camera's pose in the coordinates of `cloud.xyz`.
        shape: The image's (height, width).
        camera: The projection.
        fill: Whether to splat surfaces. Without it, each point covers one pixel.
    """
    viewport = create_viewport(pose, shape, camera)
    buffer = ZBuffer(viewport).add_points(cloud.xyz)
    images = fill_panorama_holes(buffer, cloud.xyz) if fill else (buffer.index, buffer.range_m)
    top, left = viewport.margin_px
    index, range_m = (
        np.ascontiguousarray(image[top : top + shape[0], left : left + shape[1]])
        for image in images
    )
    if cloud.rgb is None and len(cloud):
        rgb = shade_panorama(cloud, index, range_m, viewport)
    else:
        rgb = np.vstack([EMPTY_RGB] if cloud.rgb is None else [cloud.rgb, EMPTY_RGB])
        rgb = rgb.take(index, axis=0)
    return CloudPanorama(rgb, range_m, index, pose, camera, cloud.frame)


def render_panorama_pair(
    clouds: Sequence[Cloud], pose: Pose, shape: Shape, camera: Camera = SPHERE
) -> tuple[CloudPanorama, CloudPanorama]:
    """Render two registered clouds alike, without the color or intensity that only one has.

    The arguments are those of `render_panorama`.
    """
    missing: dict[str, Any] = {
        name: None
        for name in ("rgb", "intensity")
        if any(getattr(cloud, name) is None for cloud in clouds)
    }
    cloud0, cloud1 = (replace(cloud, **missing) for cloud in clouds)
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(render_panorama, cloud1, pose, shape, camera)
        return render_panorama(cloud0, pose, shape, camera), future.result()


def validate_width(width: int) -> None:
    """Reject a width that is odd, or that would exhaust memory."""
    if not 8 <= width <= MAX_WIDTH or width % 2:
        raise PanochangeError(f"`width` must be an even number from 8 to {MAX_WIDTH}; got {width}")
