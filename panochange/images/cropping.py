"""Resampling of two photos to one camera: the band of the sphere that is compared."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ..errors import PanochangeError
from ..geometry.camera import Camera, Shape
from ..geometry.raster import resize_image, resize_nearest
from .camera_inference import have_same_aspect
from .reading import Photo

# Above the band a panorama is too distorted to compare; below it is the capture vehicle's roof.
TOP_DEG, BOTTOM_DEG = 66.0, -60.0
FORMAT_1_BOTTOM_DEG = -28.0  # the band that format-1 weights were trained on
_MAX_STRIP_TOP_DEG = 60.0  # a symmetric strip within this elevation is compared whole
_MIN_BAND_HEIGHT_DEG = 20.0
_MIN_EMBEDDED_SPAN_DEG = 90.0  # a narrower crop would have too few cells in a full circle
_MAX_HEIGHT_PER_WIDTH = 4


@dataclass(frozen=True, eq=False)
class ImageBand:
    """The compared part of one date.

    Attributes:
        rgb: (h, w, 3) uint8.
        valid: (h, w) bool.
        camera: The band's field of view.
    """

    rgb: np.ndarray
    valid: np.ndarray
    camera: Camera


def resolve_cameras(t0: Photo, t1: Photo) -> tuple[Camera, Camera]:
    """Return the camera of each date, with assumed fields of view made consistent.

    Raises:
        PanochangeError: If the two images cannot show the same view.
    """
    if t0.shape[0] > _MAX_HEIGHT_PER_WIDTH * t0.shape[1]:
        raise PanochangeError(
            f"{t0.name}: is over {_MAX_HEIGHT_PER_WIDTH} times as tall as wide; rotate it upright"
        )
    pinhole_count = sum(photo.camera.projection == "perspective" for photo in (t0, t1))
    if pinhole_count != 1 and not (t0.is_camera_assumed or t1.is_camera_assumed):
        return t0.camera, t1.camera
    if have_same_aspect(t0.shape, t1.shape):
        # An object at the seam can hide that the edges join, but seldom at both dates.
        camera = max(t0, t1, key=_rank_camera_evidence).camera
        return camera, camera
    if pinhole_count == 2:
        if t1.is_camera_assumed:
            return t0.camera, _transfer_focal_length(t0, t1.shape)
        return _transfer_focal_length(t1, t0.shape), t1.camera
    sizes = [f"{photo.name} is {photo.shape[1]}x{photo.shape[0]}" for photo in (t0, t1)]
    raise PanochangeError(
        f"{' and '.join(sizes)}, which cannot be the same view; crop them to one shape"
    )


def _rank_camera_evidence(photo: Photo) -> tuple[bool, ...]:
    camera = photo.camera
    return camera.projection != "perspective", not photo.is_camera_assumed, camera.wraps


def _transfer_focal_length(reference: Photo, shape: Shape) -> Camera:
    """Return the camera of an image of `shape`, as a crop or a rotation of `reference`'s sensor."""
    focal_px = reference.camera.get_intrinsics(reference.shape).fx
    if not set(shape) & set(reference.shape):  # resized: aspect modes share the long side
        focal_px *= max(shape) / max(reference.shape)
    return Camera.from_perspective(shape, 2 * math.degrees(math.atan(shape[1] / 2 / focal_px)))


def get_common_camera(camera0: Camera, camera1: Camera) -> Camera:
    """Return the camera in which two dates are compared. Its pixel grid extends or crops t0's."""
    if camera0.span_deg > 360:
        top_deg, bottom_deg = min(camera0.top_deg, 90.0), max(camera0.bottom_deg, -90.0)
        return Camera(camera0.projection, True, top_deg, bottom_deg)
    if camera0.projection == "perspective" or camera0.span_deg < _MIN_EMBEDDED_SPAN_DEG:
        return camera0
    if (camera0.span_deg, camera0.center_deg) == (camera1.span_deg, camera1.center_deg):
        return camera0
    # In a full circle, any heading difference between two different crops is a rotation.
    return replace(camera0, wraps=True, span_deg=360.0)


def get_compared_band(camera: Camera, bottom_deg: float = BOTTOM_DEG) -> Camera:
    """Return the part of a field of view between TOP_DEG and the elevation `bottom_deg`."""
    top_deg, bottom_deg = min(camera.top_deg, TOP_DEG), max(camera.bottom_deg, bottom_deg)
    is_strip = camera.top_deg == -camera.bottom_deg <= _MAX_STRIP_TOP_DEG
    is_narrow = top_deg - bottom_deg < _MIN_BAND_HEIGHT_DEG
    if camera.projection == "perspective" or is_strip or is_narrow:
        return camera
    return replace(camera, top_deg=top_deg, bottom_deg=bottom_deg)


def crop_photo_to_band(
    photo: Photo, camera: Camera, band: Camera, shape: Shape, excluded: np.ndarray | None = None
) -> ImageBand:
    """Return a photo's band.

    Args:
        photo: The photo.
        camera: Its camera, from `resolve_cameras`.
        band: The camera to resample to.
        shape: The (h, w) of the result.
        excluded: A bool mask of any size over the whole photo; True pixels become invalid.
    """
    valid = np.ones(photo.rgb.shape[:2], bool) if photo.valid is None else photo.valid
    if excluded is not None:
        valid = valid & ~resize_nearest(excluded, valid.shape)
    rgb, valid = (resample_to_camera(array, camera, band, shape) for array in (photo.rgb, valid))
    return ImageBand(rgb, valid, band)


def get_band_shape(band: Camera, camera: Camera, shape: Shape) -> Shape:
    """Return the (h, w) of `band` in the pixel grid of an image of `camera` and `shape`."""
    return tuple(window.stop - window.start for window in get_band_window(band, camera, shape))


def get_band_window(band: Camera, camera: Camera, shape: Shape) -> tuple[slice, slice]:
    """Return the rows and the columns of `band` in an image of `camera`. They may exceed it."""

    def get_row(elevation_deg: float) -> int:
        angles = np.array([camera.top_deg, elevation_deg, camera.bottom_deg])
        is_linear = camera.projection == "equirectangular"
        top, level, bottom = angles if is_linear else np.tan(np.radians(angles))
        return round((top - level) * (shape[0] / (top - bottom)))

    start_row, pixels_per_deg = get_row(band.top_deg), shape[1] / camera.span_deg
    start_column = round((band.left_deg - camera.left_deg) * pixels_per_deg)
    return (
        slice(start_row, max(get_row(band.bottom_deg), start_row + 1)),
        slice(start_column, start_column + round(band.span_deg * pixels_per_deg)),
    )


def crop_to_band(array: np.ndarray, camera: Camera, band: Camera) -> np.ndarray:
    """Return the window `band` of an (H, W, ...) image of `camera`, padded with zeros."""
    rows, columns = get_band_window(band, camera, array.shape)
    return _crop_with_padding(array, rows, columns)


def paste_band(array: np.ndarray, band: Camera, camera: Camera, shape: Shape) -> np.ndarray:
    """Invert `crop_to_band`: return the image of `camera` and `shape`, zero outside the band."""
    rows, columns = get_band_window(band, camera, shape)
    array = resize_nearest(array, (rows.stop - rows.start, columns.stop - columns.start))
    return _crop_with_padding(
        array,
        slice(-rows.start, shape[0] - rows.start),
        slice(-columns.start, shape[1] - columns.start),
    )


def _crop_with_padding(array: np.ndarray, rows: slice, columns: slice) -> np.ndarray:
    shape = rows.stop - rows.start, columns.stop - columns.start
    inside = array[
        max(rows.start, 0) : max(rows.stop, 0), max(columns.start, 0) : max(columns.stop, 0)
    ]
    if inside.shape[:2] == shape:
        return np.ascontiguousarray(inside)
    padded = np.zeros(shape + array.shape[2:], array.dtype)
    padded[max(-rows.start, 0) :, max(-columns.start, 0) :][: len(inside), : inside.shape[1]] = (
        inside
    )
    return padded


def resample_to_camera(
    array: np.ndarray, camera: Camera, target: Camera, shape: Shape
) -> np.ndarray:
    """Return an image as `target` sees it, with zeros outside the image's field of view.

    Args:
        array: An (H, W, 3) uint8 image or an (H, W) bool mask.
        camera: Its camera.
        target: A camera at the same position and with the same axes.
        shape: The (h, w) of the result.
    """
    is_mask = array.dtype == bool
    resize = resize_nearest if is_mask else resize_image
    # If either window contains the other's columns, no column crosses the seam.
    offset_deg = abs(target.center_deg - camera.center_deg)
    is_nested = offset_deg <= abs(camera.span_deg - target.span_deg) / 2 + 1e-6
    is_window = camera.projection == target.projection != "perspective" and is_nested
    if is_window or camera == target:
        return resize(crop_to_band(array, camera, target), shape)
    # Downscale first, since remapping does not antialias.
    scale = min(1.0, shape[1] / target.span_deg * camera.span_deg / array.shape[1])
    source_shape = tuple(max(1, round(side * scale)) for side in array.shape[:2])
    source = resize(array, source_shape)
    x, y = camera.project(target.compute_rays(shape), source_shape)
    inside = (x >= 0) & (x <= source_shape[1]) & (y >= 0) & (y <= source_shape[0])
    resampled = cv2.remap(
        source.view(np.uint8),
        (x - 0.5).astype(np.float32),
        (y - 0.5).astype(np.float32),
        cv2.INTER_NEAREST if is_mask else cv2.INTER_LINEAR,
        borderMode=cv2.BORDER_REPLICATE,
    ).view(array.dtype)
    resampled[~inside] = 0
    return resampled
