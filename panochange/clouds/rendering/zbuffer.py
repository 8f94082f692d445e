"""The nearest point in each pixel of a posed camera."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ...geometry.camera import Camera, Shape
from ...geometry.pose import Pose

SPHERE = Camera()
_BLOCK_POINT_COUNT = 32_768  # small enough that the temporary arrays stay in the CPU cache
_EMPTY_KEY = np.float32(np.inf).view(np.uint32).astype(np.int64) << 32 | 0xFFFFFFFF


@dataclass(frozen=True, eq=False)
class Viewport:
    """The pixel grid of a posed camera.

    Attributes:
        pose: The camera's pose in the coordinates of the points.
        image_shape: The (height, width) that `camera` covers.
        camera: The projection.
        margin_px: The rows and the columns added on each side of the image.
    """

    pose: Pose
    image_shape: Shape
    camera: Camera = SPHERE
    margin_px: tuple[int, int] = (0, 0)

    @property
    def shape(self) -> tuple[int, int]:
        """The (height, width) including the margins."""
        (height, width), (rows, columns) = self.image_shape[:2], self.margin_px
        return height + 2 * rows, width + 2 * columns

    @property
    def pixels_per_turn(self) -> float:
        """The width of a full sphere with the same angular resolution."""
        return self.image_shape[1] * 360 / self.camera.span_deg

    @cached_property
    def is_full_sphere(self) -> bool:
        """Whether every direction falls into a pixel."""
        camera = self.camera
        return (
            camera.wraps and camera.top_deg - camera.bottom_deg == 180 and not any(self.margin_px)
        )

    def transform_points(self, xyz: np.ndarray) -> np.ndarray:
        """Return (N, 3) world points as float32 vectors in camera axes, stored column by column."""
        vectors = np.empty((3, len(xyz)), np.float32)
        for axis in range(3):
            np.subtract(xyz[:, axis], self.pose.position[axis], out=vectors[axis], casting="unsafe")
        if not np.array_equal(self.pose.rotation, np.eye(3)):
            vectors = self.pose.rotation.T.astype(np.float32) @ vectors
        return vectors.T

    def project_vectors(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the (N,) pixel coordinates x and y, and the ranges, of camera-frame vectors.

        The range is NaN, and x and y are 0, for a vector that is zero or outside the grid.
        """
        x, y = self.camera.project(vectors, self.image_shape)
        right, forward, up = vectors.T
        range_m = np.sqrt(right * right + forward * forward + up * up)
        range_m[range_m == 0] = np.nan
        height, width = self.shape
        if self.camera.wraps:
            np.subtract(x, width, out=x, where=x >= width)
        if not self.is_full_sphere:
            x, y = x + self.margin_px[1], y + self.margin_px[0]
            is_outside = (y < 0) | (y >= height)
            if not self.camera.wraps:
                is_outside |= (x < 0) | (x >= width)
            x[is_outside], y[is_outside], range_m[is_outside] = 0, 0, math.nan
        return x, y, range_m

    def project_points(self, xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N,) flat pixel indices and the ranges of world points; NaN if outside."""
        x, y, range_m = self.project_vectors(self.transform_points(xyz))
        height, width = self.shape
        rows = np.minimum(y.astype(np.int32), height - 1)
        return rows * width + np.minimum(x.astype(np.int32), width - 1), range_m


class ZBuffer:
    """A depth buffer that accepts points in any number of batches.

    The bits of a positive float sort as its value does, so range and point index share one int64
    key, and one scattered minimum resolves both without sorting. NaN sorts after an empty pixel.
    """

    def __init__(self, viewport: Viewport) -> None:
        self.viewport = viewport
        self._keys = np.full(math.prod(viewport.shape), _EMPTY_KEY)

    def add_points(self, xyz: np.ndarray, first_index: int = 0) -> Self:
        """Add (N, 3) world points whose indices start at `first_index`."""
        for start in range(0, len(xyz), _BLOCK_POINT_COUNT):
            pixels, range_m = self.viewport.project_points(xyz[start : start + _BLOCK_POINT_COUNT])
            keys = np.empty((len(pixels), 2), np.int32)
            keys[:, 0] = np.arange(len(pixels), dtype=np.int32) + (first_index + start)
            keys[:, 1] = range_m.view(np.int32)
            np.minimum.at(self._keys, pixels, keys.view(np.int64)[:, 0])
        return self

    @property
    def index(self) -> np.ndarray:
        """(H, W) int32 index of the nearest point, or -1."""
        return self._keys.view(np.int32)[0::2].reshape(self.viewport.shape)

    @property
    def range_m(self) -> np.ndarray:
        """(H, W) float32 range of the nearest point, or inf."""
        return self._keys.view(np.float32)[1::2].reshape(self.viewport.shape)

    def find_nearest_per_block(self, block_px: int) -> np.ndarray:
        """Return the index of the nearest point in each non-empty square block of pixels."""
        keys = self._keys.reshape(self.viewport.shape)
        height, width = (size // block_px * block_px for size in keys.shape)
        keys = keys[:height, :width].reshape(-1, block_px, width).min(axis=1)
        keys = np.minimum.reduce([keys[:, column::block_px] for column in range(block_px)])
        return keys[keys != _EMPTY_KEY].astype(np.int32)
