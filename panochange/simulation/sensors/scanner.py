"""A mobile laser scanner: two crossed, tilted profilers on a car, colorized by a camera."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

from ...geometry.pose import build_rotation_matrix
from ..assets.textures import GLASS_GLOSS
from .lighting import Lighting
from .ray_casting import RayCaster, RayHits

SPEED_M_S = 8.0
_HALF_LENGTH_M = 32.0  # a pass covers Y from minus to plus this value
_MAX_RANGE_M = 70.0
_PROFILE_SPACING_M = 0.125  # at a relative density of 1
_PULSES_PER_PROFILE = 660  # at a relative density of 1
_DRIFT_M = 0.008  # the amplitude of the trajectory error on each axis
_PROFILER_ANGLES_DEG = ((40, 25), (-40, 25))  # the yaw and pitch of each rotation axis
_OUTLIER_PROBABILITY = 2e-4  # of a return from dust in front of the surface
_BORESIGHT_STD_RAD = 0.0012  # the misalignment between the camera and the laser
_SKY_RADIANCE = (1.3, 1.5, 1.9)
_TRAJECTORY_STRIDE = 4  # profiles per recorded trajectory position


@dataclass(frozen=True)
class Route:
    """One pass along the street, in the right-hand lane, with a sinusoidal lateral deviation.

    Attributes:
        direction: 1 along Y, or -1 against it.
        lane_m: The mean distance from the center line.
        height_m: The sensors' height above the road.
        grade: The rise of the road per meter along Y.
        phase: The phase of the lateral deviation, in radians.
    """

    direction: int
    lane_m: float
    height_m: float
    grade: float
    phase: float

    @classmethod
    def sample(cls, rng: Generator, direction: int, grade: float) -> Self:
        """Sample the lane offset, height and phase of a route."""
        lane_m, height_m, phase = rng.uniform((0.8, 2.3, 0), (1.7, 2.6, 2 * np.pi))
        return cls(direction, lane_m, height_m, grade, phase)

    def compute_positions(self, y: np.ndarray | float) -> np.ndarray:
        """Return the (..., 3) sensor positions at Y coordinates `y`."""
        x = self.direction * self.lane_m + 0.25 * np.sin(y / 9 + self.phase)
        return np.stack([x, y, self.height_m + self.grade * y], axis=-1)


@dataclass(frozen=True, eq=False)
class SimulatedScan:
    """The N points of one pass, and the ground truth of its P pulses.

    Attributes:
        xyz: (N, 3) measured positions.
        rgb: uint8 (N, 3) colors.
        intensity: uint16 (N,) return strengths.
        trajectory: (T, 3) scanner positions.
        timestamps_s: (T,) times of those positions.
        origins: (P, 3) pulse origins.
        directions: (P, 3) pulse directions.
        hits: The noise-free intersections of the pulses.
        is_returned: For each hit, whether it became a point.
    """

    xyz: np.ndarray
    rgb: np.ndarray
    intensity: np.ndarray
    trajectory: np.ndarray
    timestamps_s: np.ndarray
    origins: np.ndarray
    directions: np.ndarray
    hits: RayHits
    is_returned: np.ndarray


def simulate_scan(
    rng: Generator, ray_caster: RayCaster, route: Route, lighting: Lighting
) -> SimulatedScan:
    """Scan a street in one pass.

    Args:
        rng: Samples this pass's density, speed, noise, drift and colorization errors.
        ray_caster: The street.
        route: The scanner's path.
        lighting: The illumination, which determines the points' colors.
    """
    density = rng.uniform(0.8, 1.25)
    steps = np.arange(round(2 * _HALF_LENGTH_M * density / _PROFILE_SPACING_M))
    speed = np.exp(0.5 * np.sin(steps / rng.uniform(40, 90) + rng.uniform(0, 2 * np.pi)))
    y = route.direction * _HALF_LENGTH_M * (2 * np.cumsum(speed) / speed.sum() - 1)
    trajectory = route.compute_positions(y)
    origins, directions = _generate_pulses(rng, trajectory, round(_PULSES_PER_PROFILE * density))
    hits = ray_caster.cast_rays(origins, directions)

    return_probability = np.where(hits.texels[:, 3] >= GLASS_GLOSS, 0.25, 0.98)
    return_probability *= hits.range_m < _MAX_RANGE_M
    is_returned = rng.random(len(return_probability)) < return_probability
    ray_index, range_m = hits.ray_index[is_returned], hits.range_m[is_returned]
    point_origins, point_directions = origins[ray_index], directions[ray_index]
    range_m = range_m + rng.normal(0, rng.uniform(0.005, 0.02), len(ray_index))
    is_outlier = rng.random(len(ray_index)) < _OUTLIER_PROBABILITY
    range_m[is_outlier] *= rng.uniform(0.3, 1, is_outlier.sum())

    # The boresight error gives points at depth edges the color of the background.
    boresight_error = rng.normal(0, _BORESIGHT_STD_RAD, 3).astype(np.float32)
    camera_hits = ray_caster.cast_rays(point_origins, point_directions + boresight_error, 0.003)
    radiance = np.full(point_directions.shape, _SKY_RADIANCE, np.float32)
    radiance[camera_hits.ray_index] = lighting.shade_hits(ray_caster, camera_hits)
    radiance *= 1 + 0.15 * np.sin(point_origins[:, 1:2] / 5 + route.phase)  # automatic exposure
    rgb = lighting.apply_exposure(radiance) + 3 * rng.standard_normal(radiance.shape, np.float32)
    incidence_cosine = abs((hits.normals[is_returned] * point_directions).sum(axis=1))
    intensity = hits.texels[is_returned, :3].mean(axis=1) * (100 + 150 * incidence_cosine)
    timestamps_s = steps * 2 * _HALF_LENGTH_M / SPEED_M_S / len(steps)
    drift_phase = rng.uniform(0, 2 * np.pi, 3).astype(np.float32)
    drift_m = _DRIFT_M * np.sin(point_origins[:, 1:2] / 12 + drift_phase)
    return SimulatedScan(
        xyz=point_origins + point_directions * range_m[:, None] + drift_m,
        rgb=rgb.clip(0, 255).astype(np.uint8),
        intensity=intensity.astype(np.uint16),
        trajectory=trajectory[::_TRAJECTORY_STRIDE],
        timestamps_s=timestamps_s[::_TRAJECTORY_STRIDE],
        origins=origins,
        directions=directions,
        hits=hits,
        is_returned=is_returned,
    )


def _generate_pulses(
    rng: Generator, trajectory: np.ndarray, pulse_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the origins and directions of `pulse_count` pulses per profiler and position."""
    profiler_count = len(_PROFILER_ANGLES_DEG)
    offsets = rng.random((len(trajectory), profiler_count, 1), np.float32)
    angle = (np.arange(pulse_count, dtype=np.float32) + offsets) * (2 * np.pi / pulse_count)
    heading_deg = 0 if trajectory[-1, 1] > trajectory[0, 1] else 180
    planes = [
        build_rotation_matrix(heading_deg + yaw_deg, pitch_deg).T[::2]
        for yaw_deg, pitch_deg in _PROFILER_ANGLES_DEG
    ]
    directions = np.stack([np.cos(angle), np.sin(angle)], axis=-1) @ np.array(planes, np.float32)
    origins = np.repeat(trajectory.astype(np.float32), profiler_count * pulse_count, axis=0)
    return origins, directions.reshape(-1, 3)
