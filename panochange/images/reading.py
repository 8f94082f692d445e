"""Decoding of photos from files, arrays and tensors into one representation."""

import math
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from PIL import Image

from ..errors import PanochangeError
from ..geometry.camera import Camera, Shape
from ..io.atomic import StrPath
from ..io.images import decode_pixels, get_oriented_shape, open_image
from .camera_inference import CameraMetadata, infer_camera, is_dual_fisheye, read_camera_metadata
from .padding import find_padding

if TYPE_CHECKING:
    import torch

_MIN_SIDE = 16
_CHANNEL_COUNTS = (1, 3, 4)
_WHITE_LEVELS = (1, 255, 4095, 16383)  # cameras store 12 or 14 bits in 16-bit files
_TRANSPARENT_FILL = 128


@dataclass(frozen=True, eq=False)
class Photo:
    """A decoded image, possibly at a lower resolution than its file.

    Attributes:
        rgb: (h, w, 3) uint8. Transparent pixels are gray.
        valid: (h, w) bool, False for transparent pixels and padding; None if all are valid.
        camera: Its field of view.
        full_shape: The (H, W) of the file, which results have; None if it is that of `rgb`.
        name: The path, for messages.
        is_camera_assumed: Whether the field of view is a default for the image's shape.
    """

    rgb: np.ndarray
    valid: np.ndarray | None
    camera: Camera
    full_shape: Shape | None = None
    name: str = "array"
    is_camera_assumed: bool = False

    @property
    def shape(self) -> Shape:
        """The (H, W) of the original image."""
        return self.full_shape or self.rgb.shape[:2]


type Source = StrPath | np.ndarray | torch.Tensor | Image.Image | Photo


def read_photo(source: Source, camera: str | Camera = "auto", width: int | None = None) -> Photo:
    """Decode an image and infer its camera.

    Args:
        source: A path, a PIL image, or a gray, RGB or RGBA array or tensor. A tensor may be
            channels-first. A `Photo` is returned as it is.
        camera: One of `settings.CAMERA_NAMES`, or the image's `Camera`.
        width: If given, the image is reduced by an integer factor to at least this many pixels.
    """
    if isinstance(source, Photo):
        return source
    name, metadata = "array", CameraMetadata()
    if isinstance(source, str | PathLike):
        name = str(source)
        with open_image(source) as image:
            shape, metadata = get_oriented_shape(image), read_camera_metadata(image)
            if width and width < shape[1]:  # JPEG decodes directly at 1/2, 1/4 or 1/8 scale
                image.draft(None, (image.width * width // shape[1] or 1, 1))
            pixels = _convert_to_uint8(decode_pixels(image), name)
    else:
        if isinstance(source, Image.Image):
            metadata = read_camera_metadata(source)
        pixels = _convert_to_uint8(_convert_to_array(source), name)
        shape = pixels.shape[:2]

    rgb, opaque = _split_alpha(pixels)
    if width and (factor := min(rgb.shape[1] // width, rgb.shape[0] // _MIN_SIDE)) > 1:
        size = rgb.shape[1] // factor, rgb.shape[0] // factor
        rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
        if opaque is not None:
            opaque = cv2.resize(opaque * np.uint8(255), size, interpolation=cv2.INTER_AREA) > 127
    if camera == "auto" and is_dual_fisheye(rgb):
        raise PanochangeError(
            f"{name}: is an unstitched dual-fisheye image; export it from the camera's software "
            "as an equirectangular (360-degree) photo"
        )
    inferred_camera, is_assumed = infer_camera(rgb, metadata, camera)
    valid = opaque
    if (padding := find_padding(rgb)) is not None:
        valid = ~padding if opaque is None else opaque & ~padding
    return Photo(rgb, valid, inferred_camera, shape, name, is_assumed)


def _convert_to_array(source: Any) -> np.ndarray:
    if isinstance(source, np.ndarray):
        return source
    if isinstance(source, Image.Image):
        return decode_pixels(source)
    if not hasattr(source, "detach"):  # avoids importing torch
        raise PanochangeError(
            f"an image must be a path, an array, a tensor or a PIL image; got {source!r:.40}"
        )
    tensor = source.detach().cpu()
    tensor = tensor.float() if tensor.is_floating_point() else tensor  # NumPy has no bfloat16
    tensor = tensor[0] if tensor.ndim == 4 and len(tensor) == 1 else tensor
    is_channels_first = tensor.ndim == 3 and len(tensor) in _CHANNEL_COUNTS
    return (tensor.permute(1, 2, 0) if is_channels_first else tensor).numpy()


def _convert_to_uint8(pixels: np.ndarray, name: str) -> np.ndarray:
    """Return (H, W, 3) or (H, W, 4) uint8."""
    if pixels.ndim not in (2, 3) or np.atleast_3d(pixels).shape[2] not in _CHANNEL_COUNTS:
        raise PanochangeError(f"{name}: has the shape {pixels.shape}; give (height, width, 3) RGB")
    if min(pixels.shape[:2]) < _MIN_SIDE:
        raise PanochangeError(f"{name}: is under {_MIN_SIDE} pixels on a side; use a larger image")
    pixels = np.atleast_3d(pixels)
    if pixels.dtype != np.uint8:
        if pixels.dtype.kind not in "fiub" or not np.isfinite(pixels).all() or pixels.min() < 0:
            raise PanochangeError(
                f"{name}: has negative or non-finite values; give 0 to 255, or floats from 0 to 1"
            )
        # The alpha channel may use all 16 bits while the colors use 12.
        parts = [_scale_to_uint8(part) for part in (pixels[..., :3], pixels[..., 3:]) if part.size]
        pixels = np.concatenate(parts, axis=2)
    return np.repeat(pixels, 3, axis=2) if pixels.shape[2] == 1 else pixels


def _scale_to_uint8(values: np.ndarray) -> np.ndarray:
    """Scale from the smallest bit depth that holds `values`; floats may overshoot it slightly."""
    max_value = float(values.max())
    levels = (level for level in _WHITE_LEVELS if math.floor(max_value) <= level)
    white_level = next(levels, max(max_value, 65535))
    return np.rint(values * np.float32(255 / white_level)).clip(0, 255).astype(np.uint8)


def _split_alpha(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the RGB and the opaque pixels. The colors under transparency are discarded."""
    rgb = np.ascontiguousarray(pixels[..., :3])
    if pixels.shape[2] == 3 or (opaque := pixels[..., 3] > 127).all():
        return rgb, None
    rgb[~opaque] = _TRANSPARENT_FILL
    return rgb, opaque
