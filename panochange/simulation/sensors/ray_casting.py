"""Ray casting with Embree, and texture sampling at the intersections."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from embreex.mesh_construction import TriangleMesh
from embreex.rtcore_scene import EmbreeScene

from ..assets.meshes import MAX_MIP_LEVELS, Model


@dataclass(frozen=True)
class RayHits:
    """The first intersections of the N rays that hit a surface.

    Attributes:
        ray_index: (N,) indices into the rays that were cast.
        range_m: (N,) distances from the rays' origins.
        model_index: (N,) indices into the ray caster's models.
        points: (N, 3) intersection points.
        normals: (N, 3) unit normals, oriented toward the rays' origins.
        texels: uint8 (N, 4) color and gloss.
    """

    ray_index: np.ndarray
    range_m: np.ndarray
    model_index: np.ndarray
    points: np.ndarray
    normals: np.ndarray
    texels: np.ndarray


def compute_dot_products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the (N,) row-wise dot products of two (N, 3) arrays."""
    return np.einsum("ij,ij->i", a, b)


class RayCaster:
    """Intersects rays with models. Ray origins and unit directions are float32 (N, 3).

    Args:
        models: The models, on level ground. Any of them may be empty.
        grade: The rise of the ground per meter along Y, applied to the models as a shear.
    """

    def __init__(self, models: Sequence[Model], grade: float = 0.0) -> None:
        meshes = [mesh for model in models for mesh in model]
        triangle_counts = [len(mesh.vertices) for mesh in meshes]
        vertices = np.concatenate([np.zeros((0, 3, 8), np.float32), *(m.vertices for m in meshes)])
        vertices[..., 2] += grade * vertices[..., 1]
        self._scene = EmbreeScene(robust=True)
        if meshes:
            TriangleMesh(self._scene, np.ascontiguousarray(vertices[..., :3]))
        mesh_model_index = np.repeat(np.arange(len(models)), [len(model) for model in models])
        self._model_index = np.repeat(mesh_model_index, triangle_counts)

        # All mip levels of all textures form one flat atlas, so that one gather samples them all.
        textures = {t: index for index, t in enumerate(dict.fromkeys(m.texture for m in meshes))}
        levels = [level for texture in textures for level in texture.mip_levels]
        self._atlas = np.concatenate([np.zeros(0, np.uint8), *levels], axis=None).view(np.uint32)
        shapes = np.array([level.shape[:2] for level in levels], np.int32).reshape(-1, 2)
        self._level_heights, self._level_widths = shapes.T
        level_sizes = self._level_heights * self._level_widths
        self._level_offsets = np.cumsum(level_sizes) - level_sizes
        level_counts = np.array([len(texture.mip_levels) for texture in textures], int)
        texture_index = np.repeat(
            np.array([textures[m.texture] for m in meshes], int), triangle_counts
        )
        self._coarsest_level = (np.cumsum(level_counts) - 1)[texture_index]
        self._finest_level = self._coarsest_level - level_counts[texture_index] + 1

        vertices[:, 1:] -= vertices[:, :1]
        edge1, edge2 = vertices[:, 1], vertices[:, 2]
        area = np.linalg.norm(np.cross(edge1[:, :3], edge2[:, :3]), axis=1)
        uv_area = np.abs(edge1[:, 6] * edge2[:, 7] - edge1[:, 7] * edge2[:, 6])
        texel_count = uv_area * level_sizes[self._finest_level]
        self._texels_per_m = np.sqrt(texel_count / (area + 1e-9)).astype(np.float32)
        self._attributes = np.ascontiguousarray(vertices[..., 3:])

    def check_occlusion(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Return (N,) booleans: whether each ray hits any surface."""
        return self._scene.run(origins, directions, query="OCCLUDED") >= 0

    def measure_range(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Return the (N,) distances to the first surface, above 1e30 for a ray that hits none."""
        return self._scene.run(origins, directions, query="DISTANCE")

    def cast_rays(
        self, origins: np.ndarray, directions: np.ndarray, spread_rad: float = 0.0
    ) -> RayHits:
        """Return the first intersection of each ray that has one.

        Args:
            origins: float32 (N, 3) positions.
            directions: float32 (N, 3) unit vectors.
            spread_rad: The angular width of a ray. A wider ray samples a coarser mip level.
        """
        result = self._scene.run(origins, directions, output=1)
        ray_index = np.flatnonzero(result["primID"] >= 0)
        triangle, range_m = result["primID"][ray_index].astype(np.intp), result["tfar"][ray_index]
        directions = directions.take(ray_index, axis=0)
        barycentric = [np.ones_like(range_m), result["u"][ray_index], result["v"][ray_index]]
        weights, attributes = np.stack(barycentric, axis=1), self._attributes.take(triangle, axis=0)
        interpolated = np.einsum("ij,ijk->ki", weights, attributes, order="C")
        normals, uv = interpolated[:3], interpolated[3:]
        normals = normals / (np.sqrt((normals**2).sum(axis=0)) + 1e-9)
        cosine = (normals * directions.T).sum(axis=0)
        normals *= np.copysign(np.float32(1), -cosine)

        footprint = range_m * spread_rad * self._texels_per_m[triangle]
        footprint = footprint / np.sqrt(abs(cosine) + 0.02)
        level = np.log2(1.4 * footprint + 1e-6).clip(0, MAX_MIP_LEVELS).astype(np.intp)
        level = np.minimum(self._finest_level[triangle] + level, self._coarsest_level[triangle])
        width, height = self._level_widths[level], self._level_heights[level]
        u, v = (uv - np.floor(uv)) * np.float32(0.99999)
        row, column = (v * height).astype(int), (u * width).astype(int)
        texels = self._atlas[self._level_offsets[level] + row * width + column]
        points = origins.take(ray_index, axis=0) + directions * range_m[:, None]
        rgba = texels.view(np.uint8).reshape(-1, 4)
        return RayHits(ray_index, range_m, self._model_index[triangle], points, normals.T, rgba)
