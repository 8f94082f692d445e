"""Textured triangle meshes, and the primitives that all assets are built from.

Model coordinates are in meters. A model stands on its origin, with Z up and its front facing -Y.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ...geometry.pose import build_rotation_matrix

MAX_MIP_LEVELS = 6
_MIN_MIP_SIDE = 8
_TUBE_REFERENCE_AXIS = (0.31, 0.67, 0.11)  # arbitrary, and parallel to no tube segment

type Color = tuple[int, ...]  # red, green, blue and optionally gloss, each from 0 to 255


@dataclass(frozen=True, eq=False)
class Texture:
    """A repeating image.

    Attributes:
        texels: uint8 (H, W, 4) red, green, blue and gloss.
    """

    texels: np.ndarray

    @cached_property
    def mip_levels(self) -> list[np.ndarray]:
        """The mipmap: `texels`, then copies of half the previous size, for antialiasing."""
        levels = [self.texels]
        while len(levels) < MAX_MIP_LEVELS and min(levels[-1].shape[:2]) > _MIN_MIP_SIDE:
            height, width = levels[-1].shape[:2]
            levels.append(cv2.resize(levels[-1], (width // 2, height // 2)))
        return levels


@dataclass(frozen=True, eq=False)
class Mesh:
    """Triangles that share a texture.

    Attributes:
        vertices: float32 (N, 3, 8) position, normal and texture coordinates of each vertex.
        texture: The texture that the coordinates refer to.
    """

    vertices: np.ndarray
    texture: Texture


type Model = list[Mesh]
type Material = Color | Texture


def convert_to_texel(color: Color) -> Color:
    """Return red, green, blue and gloss. Gloss is 0 if `color` has three components."""
    return (*color, 0)[:4]


@lru_cache(maxsize=1024)
def _create_solid_texture(color: Color) -> Texture:
    return Texture(np.array([[convert_to_texel(color)]], np.uint8))


def build_model(vertices: np.ndarray, material: Material) -> Model:
    """Return a model of one mesh, from (N, 3, 8) vertices in the layout of `Mesh.vertices`."""
    texture = material if isinstance(material, Texture) else _create_solid_texture(material)
    return [Mesh(vertices.astype(np.float32, copy=False), texture)]


def build_surface(
    grid: np.ndarray, material: Material, repeats: tuple[float, float] = (1, 1)
) -> Model:
    """Triangulate a grid of points, with smooth normals.

    Args:
        grid: (rows, columns, 3) positions.
        material: The color or texture.
        repeats: How often the texture repeats across the columns and down the rows.
    """
    row_count, column_count = grid.shape[:2]
    normals = np.cross(*np.gradient(grid, axis=(0, 1)))
    normals /= np.linalg.norm(normals, axis=2, keepdims=True) + 1e-12
    rows, columns = np.indices((row_count, column_count))
    u, v = columns * repeats[0] / (column_count - 1), rows * repeats[1] / (row_count - 1)
    vertices = np.dstack([grid, normals, u, v])
    a, b, c, d = vertices[:-1, :-1], vertices[:-1, 1:], vertices[1:, 1:], vertices[1:, :-1]
    return build_model(np.stack([a, b, c, a, c, d], axis=2).reshape(-1, 3, 8), material)


def build_quad(
    origin: ArrayLike,
    right: ArrayLike,
    up: ArrayLike,
    material: Material,
    tile_m: float | None = None,
) -> Model:
    """Build a parallelogram.

    Args:
        origin: (3,) lower left corner.
        right: (3,) vector along the lower edge.
        up: (3,) vector along the left edge.
        material: The color or texture.
        tile_m: The distance after which the texture repeats. None stretches it over the quad.
    """
    origin, right, up = np.array([origin, right, up], float)
    grid = origin + np.array([[up, up + right], [0 * up, right]])
    width, height = np.linalg.norm(np.stack([right, up]), axis=1)
    return build_surface(grid, material, (width / tile_m, height / tile_m) if tile_m else (1, 1))


def build_box(size: ArrayLike, base_center: ArrayLike, material: Material) -> Model:
    """Build an axis-aligned box of (3,) `size`, with its bottom face centered on `base_center`."""
    vertices = _get_unit_box().copy()
    vertices[..., :3] = vertices[..., :3] * size + base_center
    return build_model(vertices, material)


def revolve_profile(
    profile: Sequence[tuple[float, float]], material: Material, side_count: int = 12
) -> Model:
    """Build a surface of revolution about Z.

    Args:
        profile: (radius, height) pairs, from the top down.
        material: The color or texture.
        side_count: The number of segments around the axis.
    """
    # Duplicate rows keep the normals from being smoothed across the profile's corners.
    radius, z = np.repeat(profile, 2, axis=0)[1:-1].T[..., None]
    angle = np.linspace(0, 2 * np.pi, side_count + 1)
    radius = np.maximum(radius, 1e-3)
    grid = np.dstack([radius * np.cos(angle), radius * np.sin(angle), z + 0 * angle])
    return build_surface(grid, material)


def build_tube(polyline: ArrayLike, radius_m: float, material: Material) -> Model:
    """Build an open cylinder around each segment of an (N, 3) polyline."""
    points = np.asarray(polyline, float)
    segments = np.diff(points, axis=0)
    first_axis = np.cross(segments, _TUBE_REFERENCE_AXIS)
    basis = np.stack([first_axis, np.cross(segments, first_axis)], axis=1)
    basis /= np.linalg.norm(basis, axis=2, keepdims=True)
    cylinder = _get_unit_cylinder()
    normals = cylinder[..., 3:5] @ basis[:, None]
    centers = points[:-1, None, None] + cylinder[..., 2:3] * segments[:, None, None]
    xyz = centers + radius_m * normals
    vertices = np.concatenate([xyz, normals, 0 * xyz[..., :2]], axis=-1)
    return build_model(vertices.reshape(-1, 3, 8), material)


def transform_model(
    model: Model,
    translation: ArrayLike = (0, 0, 0),
    angles_deg: tuple[float, ...] = (),
    scale: ArrayLike = (1, 1, 1),
) -> Model:
    """Return a copy of a model that is scaled, then rotated, then translated.

    Args:
        model: The model, which is not modified.
        translation: (3,) offset in meters.
        angles_deg: Yaw, pitch and roll, as in `build_rotation_matrix`. Omitted ones are 0.
        scale: (3,) factors along the model's axes.
    """
    rotation = build_rotation_matrix(*angles_deg).T
    matrix, offset = np.eye(8, dtype=np.float32), np.zeros(8, np.float32)
    matrix[:3, :3], matrix[3:6, 3:6], offset[:3] = np.diag(scale) @ rotation, rotation, translation
    return [
        Mesh((mesh.vertices.reshape(-1, 8) @ matrix + offset).reshape(-1, 3, 8), mesh.texture)
        for mesh in model
    ]


def get_triangles(model: Model) -> np.ndarray:
    """Return the (N, 3, 3) vertex positions of all triangles of a non-empty model."""
    return np.concatenate([mesh.vertices[..., :3] for mesh in model])


@cache
def _get_unit_box() -> np.ndarray:
    side = build_quad((-0.5, -0.5, 0), (1, 0, 0), (0, 0, 1), (0, 0, 0))
    bottom = build_quad((-0.5, -0.5, 0), (1, 0, 0), (0, 1, 0), (0, 0, 0))
    sides = [transform_model(side, angles_deg=(yaw_deg,)) for yaw_deg in (0, 90, 180, 270)]
    faces = (*sides, bottom, transform_model(bottom, (0, 0, 1)))
    return np.concatenate([face[0].vertices for face in faces])


@cache
def _get_unit_cylinder() -> np.ndarray:
    vertices = revolve_profile([(1, 1), (1, 0)], (0, 0, 0), side_count=8)[0].vertices
    vertices[..., 3:5] = vertices[..., :2]
    return vertices
