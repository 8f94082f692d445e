"""The camera model: the mapping between pixel coordinates and viewing directions.

Z is up, +Y is forward, and +X is 90 degrees to its right. A bearing is clockwise from +Y. Pixel
coordinates are continuous: pixel (0, 0) has its center at (0.5, 0.5).
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

type Shape = tuple[int, ...]  # (height, width), optionally followed by a channel count
type Projection = Literal["equirectangular", "cylindrical", "perspective"]


class Intrinsics(NamedTuple):
    """The focal lengths and the principal point of a pinhole camera, in pixels."""

    fx: float
    fy: float
    cx: float
    cy: float


@dataclass(frozen=True)
class Camera:
    """The field of view of an image, at any resolution. The default is the full sphere.

    Attributes:
        projection: Columns are linear in the bearing and rows in the elevation (equirectangular),
            rows are linear in its tangent instead (cylindrical), or both are (perspective).
        wraps: Whether the last column is adjacent to the first.
        top_deg: The elevation of the top edge; of a pinhole camera, at bearing 0.
        bottom_deg: The same of the bottom edge.
        span_deg: The bearing of the right edge minus that of the left edge. It exceeds 360 for a
            panorama that fills only a part of its canvas.
        center_deg: The bearing midway between those edges. It is nonzero for an off-center crop of
            a panorama, and for an off-center principal point.
    """

    projection: Projection = "equirectangular"
    wraps: bool = True
    top_deg: float = 90.0
    bottom_deg: float = -90.0
    span_deg: float = 360.0
    center_deg: float = 0.0

    @classmethod
    def from_strip(cls, shape: Shape, wraps: bool = True) -> Self:
        """Return the camera of a 360-degree band of square pixels, centered on the horizon."""
        top_deg = min(90.0, 180 * shape[0] / shape[1])
        return cls("equirectangular", wraps, top_deg, -top_deg)

    @classmethod
    def from_perspective(cls, shape: Shape, span_deg: float = 65.0) -> Self:
        """Return a centered pinhole camera with square pixels.

        Args:
            shape: The image's (height, width).
            span_deg: The horizontal field of view. The default is a phone's main camera's.
        """
        top_deg = _atan_deg(_tan_deg(span_deg / 2) * shape[0] / shape[1])
        return cls("perspective", False, top_deg, -top_deg, span_deg)

    @classmethod
    def from_intrinsics(cls, shape: Shape, fx: float, fy: float, cx: float, cy: float) -> Self:
        """Return the pinhole camera of an image of `shape`, from intrinsics in its pixels."""
        left_deg, right_deg = _atan_deg(-cx / fx), _atan_deg((shape[1] - cx) / fx)
        top_deg, bottom_deg = _atan_deg(cy / fy), _atan_deg((cy - shape[0]) / fy)
        span_deg, center_deg = right_deg - left_deg, (left_deg + right_deg) / 2
        return cls("perspective", False, top_deg, bottom_deg, span_deg, center_deg)

    @property
    def left_deg(self) -> float:
        """The bearing of the left edge."""
        return self.center_deg - self.span_deg / 2

    def get_intrinsics(self, shape: Shape) -> Intrinsics:
        """Return a perspective camera's intrinsics, in the pixels of an image of `shape`."""
        left, right = _tan_deg(self.left_deg), _tan_deg(self.left_deg + self.span_deg)
        fx = shape[1] / (right - left)
        fy, cy = self._get_vertical_intrinsics(shape[0])
        return Intrinsics(fx, fy, -left * fx, cy)

    def _get_vertical_intrinsics(self, height: int) -> tuple[float, float]:
        fy = height / (_tan_deg(self.top_deg) - _tan_deg(self.bottom_deg))
        return fy, _tan_deg(self.top_deg) * fy

    def __str__(self) -> str:
        if self.projection == "perspective":
            return "perspective"
        if self.span_deg > 360:
            return "panorama with padding"
        if self.wraps and self.top_deg - self.bottom_deg == 180:
            return "full sphere"
        name = "strip" if self.projection == "equirectangular" else "cylindrical strip"
        seam = "wraps" if self.wraps else "does not wrap"
        return f"{name} from {self.bottom_deg:+.0f} to {self.top_deg:+.0f} degrees, {seam}"

    def compute_angles(
        self, x: ArrayLike, y: ArrayLike, shape: Shape
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the bearing and the elevation, in degrees, of pixel coordinates.

        Args:
            x: Columns, of any shape. Those outside a panorama give unwrapped bearings.
            y: Rows, broadcastable with `x`.
            shape: The image's (height, width).
        """
        x, y = np.asarray(x), np.asarray(y)
        if self.projection == "perspective":
            fx, fy, cx, cy = self.get_intrinsics(shape)
            right, up = (x - cx) / fx, (cy - y) / fy
            return np.degrees(np.arctan(right)), np.degrees(np.arctan2(up, np.hypot(1, right)))
        bearing_deg = (x / shape[1] - 0.5) * self.span_deg + self.center_deg
        if self.projection == "cylindrical":
            fy, cy = self._get_vertical_intrinsics(shape[0])
            return bearing_deg, np.degrees(np.arctan((cy - y) / fy))
        return bearing_deg, self.top_deg + y / shape[0] * (self.bottom_deg - self.top_deg)

    def unproject(self, x: ArrayLike, y: ArrayLike, shape: Shape) -> np.ndarray:
        """Return the (..., 3) unit rays through pixel coordinates, as in `compute_angles`."""
        bearing, elevation = map(np.radians, self.compute_angles(x, y, shape))
        horizontal = np.cos(elevation)
        components = horizontal * np.sin(bearing), horizontal * np.cos(bearing), np.sin(elevation)
        return np.stack(np.broadcast_arrays(*components), axis=-1)

    def compute_rays(self, shape: Shape) -> np.ndarray:
        """Return the (H, W, 3) float32 unit rays through every pixel's center."""
        y, x = (np.arange(size, dtype=np.float32) + 0.5 for size in shape[:2])
        return self.unproject(x[None, :], y[:, None], shape)

    def project(self, vectors: np.ndarray, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixel coordinates x, y of directions, in their floating-point type.

        x can equal the width, which is column 0 if the image wraps, and y can equal the height at
        the nadir. A direction outside the field of view, also behind a pinhole camera, gives
        finite coordinates outside the image.

        Args:
            vectors: (..., 3) directions of any length.
            shape: The image's (height, width).
        """
        right, forward, up = vectors[..., 0], vectors[..., 1], vectors[..., 2]
        if self.projection == "perspective":
            fx, fy, cx, cy = self.get_intrinsics(shape)
            is_in_front, depth = forward > 0, np.maximum(forward, _MIN_DEPTH)
            x, y = cx + fx * right / depth, cy - fy * up / depth
            return np.where(is_in_front, x, -shape[1]), np.where(is_in_front, y, -shape[0])
        x = np.arctan2(right, forward)
        if self.center_deg:
            # Wrap around the middle of the content, which starts at the left edge.
            middle = math.radians(self.left_deg + min(self.span_deg, 360) / 2)
            x = (x - middle + math.pi) % math.tau + middle - math.pi - math.radians(self.center_deg)
        x *= shape[1] / math.radians(self.span_deg)
        x += shape[1] / 2
        distance = np.sqrt(right * right + forward * forward)
        if self.projection == "cylindrical":
            fy, cy = self._get_vertical_intrinsics(shape[0])
            return x, cy - fy * up / np.maximum(distance, _MIN_DEPTH)
        y = np.arctan2(up, distance)
        y -= math.radians(self.top_deg)
        y *= shape[0] / math.radians(self.bottom_deg - self.top_deg)
        return x, y


_MIN_DEPTH = 1e-9  # avoids a division by zero


def wrap_angle_deg(angle_deg: float) -> float:
    """Return the equivalent angle in [-180, 180)."""
    return (angle_deg + 180) % 360 - 180


def _tan_deg(angle_deg: float) -> float:
    return math.tan(math.radians(angle_deg))


def _atan_deg(slope: float) -> float:
    return math.degrees(math.atan(slope))
