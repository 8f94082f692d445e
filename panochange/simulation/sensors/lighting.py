"""The illumination of one date, and the camera's response to it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

from ...geometry.pose import build_rotation_matrix
from .ray_casting import RayCaster, RayHits

GAMMA = 2.2
RAY_OFFSET_M = 0.02  # secondary rays start this far above a surface, to avoid self-intersection
_LINEAR_FROM_UINT8 = (np.arange(256, dtype=np.float32) / 255) ** GAMMA


@dataclass(frozen=True, eq=False)
class Lighting:
    """A directional and an ambient light. Colors are linear float32 (3,) RGB.

    Attributes:
        sun_direction: (3,) unit vector toward the sun.
        sun_color: The irradiance from the sun on a surface that faces it.
        ambient_color: The irradiance from the unoccluded sky.
        cloud_cover: From 0 to 1.
        gain: The camera's exposure and white balance.
    """

    sun_direction: np.ndarray
    sun_color: np.ndarray
    ambient_color: np.ndarray
    cloud_cover: float
    gain: np.ndarray

    @classmethod
    def sample(cls, rng: Generator) -> Self:
        """Sample daylight from clear to overcast, with the sun 25 to 65 degrees high."""
        bearing_deg, elevation_deg, cloud_cover = rng.uniform((0, 25, 0.1), (360, 65, 1))
        transmittance = min(1.0, 3.2 * (1 - cloud_cover) + 0.05)
        sun = transmittance * np.array([2.2, 2.0, 1.5 + elevation_deg / 200])
        ambient = np.array([1.35, 1.37, 1.42]) - transmittance * np.array([0.53, 0.48, 0.38])
        gain = rng.uniform(0.8, 1.3) * np.exp(rng.uniform(-1, 1, 3) * (0.16, 0.05, 0.16))
        direction = build_rotation_matrix(bearing_deg, elevation_deg)[:, 1]
        direction, sun, ambient, gain = np.array([direction, sun, ambient, gain], np.float32)
        return cls(direction, sun, ambient, cloud_cover, gain)

    def shade_hits(
        self, ray_caster: RayCaster, hits: RayHits, sky_visibility: np.ndarray | float = 0.8
    ) -> np.ndarray:
        """Return the (N, 3) Lambertian radiance at `hits`, with cast shadows.

        Args:
            ray_caster: The models that cast shadows.
            hits: The surface points.
            sky_visibility: The unoccluded fraction of the sky, as a scalar or (N,).
        """
        direct = np.maximum(hits.normals @ self.sun_direction, 0)
        sun_facing = np.flatnonzero(direct)
        origins = (hits.points + RAY_OFFSET_M * hits.normals).take(sun_facing, axis=0)
        directions = np.tile(self.sun_direction, (len(sun_facing), 1))
        direct[sun_facing] *= ~ray_caster.check_occlusion(origins, directions)
        ambient = (0.8 + 0.2 * hits.normals[:, 2]) * sky_visibility
        colors = np.stack([self.sun_color, self.ambient_color])
        irradiance = np.stack([direct, ambient], axis=1) @ colors
        return _LINEAR_FROM_UINT8.take(hits.texels[:, :3]) * irradiance

    def apply_exposure(self, radiance: np.ndarray) -> np.ndarray:
        """Tone-map (..., 3) radiance to gamma-encoded float32 values from 0 to 255."""
        return 255 * (1 - np.exp(-1.25 * self.gain * radiance)) ** (1 / GAMMA)
