"""Warping of t1 onto t0 by a rotation or a homography."""

import cv2
import numpy as np

from ...geometry.camera import Camera
from ...geometry.pose import build_rotation_matrix
from ...geometry.raster import get_pixel_centers, resize_nearest
from ...results.alignment import Alignment

_MAP_WIDTH = 512  # a warp is smooth, so it is computed at this width and interpolated


def is_identity(alignment: Alignment) -> bool:
    """Return whether `alignment` leaves every pixel in place."""
    return not (alignment.yaw_deg or _requires_remap(alignment))


def transform_points(alignment: Alignment, camera: Camera, points: np.ndarray) -> np.ndarray:
    """Map points from t0 to t1.

    Args:
        alignment: The transform between the two images.
        camera: The camera of both.
        points: (..., 2) positions (x, y), normalized to [0, 1].

    Returns:
        (..., 2) normalized positions in t1.
    """
    if alignment.homography:
        matrix = np.reshape(alignment.homography, (3, 3))
        return cv2.perspectiveTransform(points.reshape(1, -1, 2), matrix).reshape(points.shape)
    rotation = build_rotation_matrix(alignment.yaw_deg, alignment.pitch_deg, alignment.roll_deg)
    rays = camera.unproject(points[..., 0], points[..., 1], (1, 1))
    return np.stack(camera.project(rays @ rotation.astype(rays.dtype), (1, 1)), axis=-1)


def get_row_elevations(camera: Camera, rows: int) -> np.ndarray:
    """Return the elevation in degrees of the center of each of `rows` rows."""
    return camera.compute_angles(0, get_pixel_centers((rows, 1))[:, 0, 1], (1, 1))[1]


def warp_image(
    image: np.ndarray, alignment: Alignment, camera: Camera, subpixel: bool = False
) -> np.ndarray:
    """Warp an image from t1's frame to t0's, replicating its border.

    Args:
        image: (H, W) or (H, W, channels).
        alignment: The transform between the two frames.
        camera: The camera of both.
        subpixel: Whether to interpolate a pure yaw. By default it is rounded to whole pixels,
            which keeps the image sharp.
    """
    height, width = image.shape[:2]
    if not (_requires_remap(alignment) or (subpixel and alignment.yaw_deg)):
        return np.roll(image, round(alignment.yaw_deg / 360 * width), axis=1)
    map_width = min(width, _MAP_WIDTH)
    grid = get_pixel_centers((max(2, height * map_width // width), map_width))
    flow = np.nan_to_num(transform_points(alignment, camera, grid) - grid).astype(np.float32)
    if camera.wraps:  # make the flow continuous across the seam, so that it can be interpolated
        shift = alignment.yaw_deg / 360
        flow[..., 0] = (flow[..., 0] + shift + 0.5) % 1 - 0.5 - shift
    x, y = (
        cv2.resize(flow[..., i] * size, (width, height)) for i, size in enumerate((width, height))
    )
    x += np.arange(width, dtype=np.float32)
    y += np.arange(height, dtype=np.float32)[:, None]
    border = cv2.BORDER_WRAP if camera.wraps else cv2.BORDER_REPLICATE
    return cv2.remap(image, x, y.clip(0, height - 1), cv2.INTER_LINEAR, borderMode=border)


def warp_valid_mask(valid: np.ndarray, alignment: Alignment, camera: Camera) -> np.ndarray:
    """Warp t1's bool (H, W) mask as `warp_image` does, with False outside t1's field of view."""
    warped = warp_image(valid.view(np.uint8), alignment, camera).view(bool)
    if not _requires_remap(alignment):
        return warped
    grid = get_pixel_centers((_MAP_WIDTH * valid.shape[0] // valid.shape[1] + 1, _MAP_WIDTH))
    outside = ~(np.abs(transform_points(alignment, camera, grid) - 0.5) <= 0.5)
    outside = outside[..., 1] if camera.wraps else outside.any(-1)
    return warped & ~resize_nearest(outside, valid.shape)


def _requires_remap(alignment: Alignment) -> bool:
    return bool(alignment.pitch_deg or alignment.roll_deg or alignment.homography)
