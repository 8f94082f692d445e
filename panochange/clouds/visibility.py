"""Visibility tests: whether a scan would have recorded a surface at positions where it has none.

`check_free_space` is the method `range`, and `check_coverage` is `c2c`. Both implement
`methods.PointMethod`.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pykdtree.kdtree import KDTree

from ..geometry.pose import Pose
from .cloud import subsample_rows
from .ground import GROUND_THICKNESS_M
from .methods import Averager
from .rendering.splatting import rasterize_splats
from .rendering.zbuffer import Viewport, ZBuffer
from .residuals import PreparedScan
from .voxel_cloud import VoxelCloud, query_tree

_PANORAMA_SHAPE = (360, 720)
_MAX_CACHED_PANORAMAS = 128  # 1 MB each
_SENSOR_COUNT = 5  # each point is tested from this many of the nearest sensor positions
_BACKGROUND_DEPTH_M = 25.0  # a panorama extends at least this far behind the tested points
_SPLAT_RADIUS_FACTOR = 0.7  # of a point's neighbor radius
_MAX_SPLAT_RADIUS_M = 0.4
_MAX_WALL_DISTANCE_M = 4.0  # a planar surface covers points this far outside the scan's hull
_MIN_PLANARITY = 0.7
# Cosines between a surface's normal and the direction from that surface to a point.
_MIN_FRONTAL_COSINE, _MAX_COPLANAR_COSINE = 0.8, 0.3
# The fractions of a cluster's points that make it covered.
_MIN_ABOVE_GROUND_FRACTION, _MIN_FRONTAL_FRACTION, _SUFFICIENT_FRONTAL_FRACTION = 0.4, 0.35, 0.8
_BASE_RADIUS_M, _MAX_BASE_HEIGHT_M, _MIN_BASE_FRACTION = 0.35, 0.8, 0.03
_DETACHMENT_M, _MIN_SUPPORTED_FRACTION, _MAX_SEPARATE_COPLANAR_FRACTION = 0.22, 0.8, 0.4
_BEARINGS = np.radians([0, -20, 20, -35, 35, -50, 50])  # relative to the nearest sensor position
_RAYS_PER_SENSOR = 40
_RAY_RADIUS_M = 0.08  # a ray is blocked by a point this near
_RAY_STEP_M = 0.1
_RAY_RANGE_M = (0.2, 20.0)  # from the tested point, whose own surface does not occlude it
_MAX_SENSOR_RANGE_M = 100.0


class _OffsetFractions(NamedTuple):
    """For each point, how the points of its object lie relative to the scan's nearest surface."""

    frontal: np.ndarray  # in front of it, along its normal
    coplanar: np.ndarray  # in its plane
    detached: np.ndarray  # farther from it than _DETACHMENT_M


def check_coverage(
    scan: PreparedScan, points: np.ndarray, threshold_m: float, average: Averager
) -> np.ndarray:
    """Return whether each point is above scanned ground, or in front of a scanned surface.

    Unscanned ground, a hole in a wall and the occluded side of a car are neither. See
    `methods.PointMethod` for the arguments.
    """
    return _is_covered(
        scan, points, threshold_m, average, _classify_offsets(scan, points, threshold_m, average)
    )


def check_free_space(
    scan: PreparedScan, points: np.ndarray, threshold_m: float, average: Averager
) -> np.ndarray:
    """Return whether the scan's rays passed through each point, weighting nearer sensors more.

    A ray without a return may be sky or unscanned, so `check_coverage` decides for it. A mobile
    scan also contains the trails of moving vehicles, which occlude far more than the vehicles
    did, so there it suffices that the ground at an object's base was scanned. See
    `methods.PointMethod` for the arguments.
    """
    offsets = _classify_offsets(scan, points, threshold_m, average)
    is_covered = _is_covered(scan, points, threshold_m, average, offsets)
    is_base_scanned = np.zeros(len(points), bool)
    if len(scan.sensor_positions) > _SENSOR_COUNT and scan.ground.has_ground:
        is_base_scanned = _is_base_scanned(scan, points, average, offsets, is_covered)
    # In a cloud that was cropped to a tile, all space outside the tile would appear free.
    tested = np.flatnonzero(~is_base_scanned & (is_covered | scan.ground.contains(points)))
    free_weights, total_weights = np.zeros((2, len(points)))
    for rows, range_m, surface_range_m in _cast_rays(scan, points[tested]):
        indices = tested[rows]
        is_free = np.where(
            np.isinf(surface_range_m), is_covered[indices], surface_range_m > range_m + threshold_m
        )
        weights = 1 / (range_m**2 + 1) ** 2
        free_weights[indices] += weights * is_free
        total_weights[indices] += weights
    free_fraction = is_base_scanned.astype(np.float64)
    free_fraction[tested] = free_weights[tested] / total_weights[tested]
    return average(free_fraction) > 0.5


def measure_line_of_sight(scan: PreparedScan, points: np.ndarray) -> np.ndarray:
    """Return the (N,) fraction of nearby sensor positions with a clear ray to each point.

    It marches a sample of rays, which for one object is much faster than range panoramas.

    Args:
        scan: The scan whose surfaces may occlude the points.
        points: (N, 3) points of one object, relative to the scan's origin.
    """
    samples = subsample_rows(points, _RAYS_PER_SENSOR)
    center = samples.mean(axis=0)
    rays = (center + _select_sensors(scan.sensor_positions - center))[:, None] - samples
    length_m = np.linalg.norm(rays, axis=2, keepdims=True).clip(_RAY_RANGE_M[0] + _RAY_STEP_M)
    if length_m.min() > _MAX_SENSOR_RANGE_M:
        return np.zeros(len(points))
    steps_m = np.arange(_RAY_RANGE_M[0], min(length_m.max(), _RAY_RANGE_M[1]), _RAY_STEP_M)
    probes = samples[:, None] + np.minimum(steps_m / length_m, 1)[..., None] * rays[:, :, None]
    distance_m = scan.voxel_cloud.find_nearest(probes.reshape(-1, 3), 1, _RAY_RADIUS_M)[0]
    is_clear = np.isinf(distance_m).reshape(probes.shape[:3]).all(axis=2)
    return is_clear.mean(axis=0)[query_tree(KDTree(samples), points)[1]]


def _select_sensors(sensors: np.ndarray) -> np.ndarray:
    """Select the sensor position nearest to the origin, and others at `_BEARINGS` from it."""
    distance_m = np.hypot(sensors[:, 0], sensors[:, 1])
    is_near = distance_m <= 2 * distance_m.min()
    if is_near.sum() <= len(_BEARINGS):
        return sensors[is_near]
    bearings = np.arctan2(sensors[:, 1], sensors[:, 0])
    errors = bearings[is_near, None] - bearings[distance_m.argmin()] - _BEARINGS
    costs = np.abs((errors + np.pi) % (2 * np.pi) - np.pi) + 0.01 * distance_m[is_near, None]
    return sensors[is_near][costs.argmin(axis=0)]


def _classify_offsets(
    scan: PreparedScan, points: np.ndarray, threshold_m: float, average: Averager
) -> _OffsetFractions:
    surface, samples = scan.voxel_cloud, VoxelCloud(points, np.zeros(3), 3 * threshold_m)
    distance_m, nearest = surface.find_nearest(samples.points)
    unique_indices, inverse = np.unique(nearest, return_inverse=True)
    normals, planarity = surface.estimate_normals(surface.points[unique_indices])
    offsets = samples.points - surface.points[nearest]
    cosines = abs(np.einsum("ni,ni->n", offsets, normals[inverse])) / distance_m.clip(1e-6)
    is_planar = planarity[inverse] > _MIN_PLANARITY
    is_in_area = scan.ground.contains(samples.points) | is_planar & (
        distance_m < _MAX_WALL_DISTANCE_M
    )
    return _OffsetFractions(
        frontal=average(((cosines > _MIN_FRONTAL_COSINE) & is_in_area)[samples.voxel_indices]),
        coplanar=average(((cosines < _MAX_COPLANAR_COSINE) & is_planar)[samples.voxel_indices]),
        detached=average((distance_m > _DETACHMENT_M)[samples.voxel_indices]),
    )


def _is_covered(
    scan: PreparedScan,
    points: np.ndarray,
    threshold_m: float,
    average: Averager,
    offsets: _OffsetFractions,
) -> np.ndarray:
    if scan.ground.has_ground:
        above_fraction = average(scan.ground.compute_clearance(points) > threshold_m)
        is_covered = above_fraction > _MIN_ABOVE_GROUND_FRACTION
        is_covered &= offsets.frontal > _MIN_FRONTAL_FRACTION
    else:
        is_covered = (average(scan.ground.contains(points)) > 0.5) & (offsets.coplanar < 0.5)
    return is_covered | (offsets.frontal > _SUFFICIENT_FRONTAL_FRACTION)


def _is_base_scanned(
    scan: PreparedScan,
    points: np.ndarray,
    average: Averager,
    offsets: _OffsetFractions,
    is_covered: np.ndarray,
) -> np.ndarray:
    """Return which points belong to an object that would stand on ground which `scan` has.

    An object that is not covered, because another object is nearer to it than the ground is, must
    also be separate from the scan's surfaces, unlike the far side of a trunk or a hole in a wall.
    """
    height_m = scan.ground.compute_height_above(points)
    ground_points = points - height_m[:, None] * np.array([0, 0, 1], np.float32)
    ground_distance_m, _ = scan.voxel_cloud.find_nearest(ground_points, 1, _BASE_RADIUS_M)
    is_base = (height_m > GROUND_THICKNESS_M) & (height_m < _MAX_BASE_HEIGHT_M)
    is_separate = (offsets.detached > 0.5) & (offsets.coplanar < _MAX_SEPARATE_COPLANAR_FRACTION)
    is_separate &= average(ground_distance_m < _BASE_RADIUS_M / 2) > _MIN_SUPPORTED_FRACTION
    return (
        (average(np.isfinite(ground_distance_m)) > 0.5)
        & (average(is_base) > _MIN_BASE_FRACTION)
        & (is_covered | is_separate)
    )


def _cast_rays(
    scan: PreparedScan, points: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield per sensor the indices of its points, their ranges, and the first surface's ranges."""
    sensors, cache = scan.sensor_positions, scan.range_panoramas
    tree = KDTree(sensors.astype(np.float32))
    nearest_sensor_indices = query_tree(tree, points, min(_SENSOR_COUNT, len(sensors)))[1]
    for sensor_index in np.unique(nearest_sensor_indices).tolist():
        indices = np.nonzero(nearest_sensor_indices == sensor_index)[0]
        viewport = Viewport(Pose(sensors[sensor_index], np.eye(3)), _PANORAMA_SHAPE)
        pixels, range_m = viewport.project_points(points[indices])
        range_m = np.nan_to_num(range_m)  # NaN at the sensor's own position
        radius_m = math.inf
        if len(sensors) > _SENSOR_COUNT:
            radius_m = (math.ceil(range_m.max() / _BACKGROUND_DEPTH_M) + 1) * _BACKGROUND_DEPTH_M
        panorama = cache.get(key := (sensor_index, radius_m))
        if panorama is None:
            if len(cache) >= _MAX_CACHED_PANORAMAS:
                cache.clear()
            panorama = cache[key] = _render_ranges(
                scan.voxel_cloud, sensors[sensor_index], radius_m
            )
        yield indices, range_m, panorama.take(pixels)


def _render_ranges(cloud: VoxelCloud, viewpoint: np.ndarray, radius_m: float) -> np.ndarray:
    """Return a range panorama with each point as a sphere, so that surfaces have no holes."""
    height, width = _PANORAMA_SHAPE
    indices = cloud.find_in_square(viewpoint, radius_m)
    viewport = Viewport(Pose(viewpoint, np.eye(3)), _PANORAMA_SHAPE)
    z_buffer = ZBuffer(viewport).add_points(cloud.points.take(indices, axis=0))
    indices = indices[z_buffer.find_nearest_per_block(1)]
    vectors = viewport.transform_points(cloud.points.take(indices, axis=0))
    x, y, range_m = viewport.project_vectors(vectors)
    splat_radius_m = np.minimum(
        _SPLAT_RADIUS_FACTOR * cloud.compute_neighbor_radii_m(indices), _MAX_SPLAT_RADIUS_M
    )
    dy = np.clip(splat_radius_m / range_m * (height / math.pi), 0.5, height / 8)
    dx = np.minimum(dy / np.maximum(np.sin(y * (math.pi / height)), 1e-3), width / 2)
    centers, radii = np.array([x, y, x + y, x - y]), np.array([dx, dy, dx + dy, dx + dy])
    front = rasterize_splats(np.array([centers - radii, centers + radii]), range_m, _PANORAMA_SHAPE)
    return np.r_[range_m, np.float32(np.inf)].take(front)
