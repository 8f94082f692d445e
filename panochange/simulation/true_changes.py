"""The ground truth of a simulated drive's located changes: position, size and visibility."""

from collections.abc import Callable, Iterator

import numpy as np
import shapely
from scipy.spatial import KDTree

from ..datasets.drives import TrueChange
from ..labels import TRANSIENT_CLASSES, ObjectLabel, RegionKind
from .assets.meshes import Model, get_triangles
from .sensors.ray_casting import RayCaster
from .street import BLOCK_LENGTH_M, SceneObject

MAX_VIEW_DISTANCE_M = 20.0  # a frame farther from an object does not count as showing it
MIN_VISIBLE_SHARE = 0.5  # of a change's surface that must be unoccluded in a frame
_ROUTE_MARGIN_M = 2.5  # a drive passes what is this far beyond its first or last frame
_MIN_DISPLACEMENT_M = 0.1  # surfaces of the two dates that are closer are the same surface
_FACADE_DEPTH_M = 1.5  # the part of a building that the visibility test uses
_SURFACE_SAMPLES, _REFERENCE_SAMPLES = 1000, 20_000


def list_true_changes(
    get_block: Callable[[int], list[SceneObject]],
    grade: float,
    positions: np.ndarray,
    convert_to_degrees: Callable[[np.ndarray], tuple[float, float]],
) -> Iterator[TrueChange]:
    """Yield every changed object in the blocks that the drives pass, and in the adjacent ones.

    Args:
        get_block: Returns the objects of a block, given its index.
        grade: The street's rise per meter along Y.
        positions: (2, frames, 3) camera positions of both drives, in street coordinates.
        convert_to_degrees: Maps (2,) street coordinates to longitude and latitude.
    """
    routes_y = positions[..., 1]
    first_index, last_index = (round(y / BLOCK_LENGTH_M) for y in (routes_y.min(), routes_y.max()))
    routes = [shapely.LineString([route[0, :2], *route[:, :2]]) for route in positions]
    passed_min_y = routes_y.min(axis=1).max() - _ROUTE_MARGIN_M
    passed_max_y = routes_y.max(axis=1).min() + _ROUTE_MARGIN_M
    for block_index in range(first_index - 1, last_index + 2):
        block = get_block(block_index)
        if not any(item.changed for item in block):
            continue
        # Lines of sight run between a camera and this block. Its objects come first, so that
        # their indices are the ray casters' model indices.
        neighbors = {block_index - 1, block_index + 1} & set(range(first_index - 1, last_index + 2))
        occluders = block + [item for index in sorted(neighbors) for item in get_block(index)]
        casters = [RayCaster([item.models[date] for item in occluders], grade) for date in (0, 1)]
        for index, item in enumerate(block):
            if not (item.changed and any(item.models)):
                continue
            points = sample_changed_surface(item)
            footprint = shapely.MultiPoint([item.position[:2], *points[:, :2]]).convex_hull
            if item.classes[0] == "building":
                points = points[abs(points[:, 0] - item.position[0]) < _FACADE_DEPTH_M]
            size_m = np.ptp(points, axis=0)
            points[:, 2] += grade * points[:, 1]
            before, after = map(bool, item.models)
            kind = RegionKind.CHANGED if before else RegionKind.ADDED
            longitude, latitude = convert_to_degrees(item.position[:2])
            outline = shapely.get_coordinates(footprint.simplify(0.05))
            yield TrueChange(
                id=f"block{block_index}-{index}",
                longitude=longitude,
                latitude=latitude,
                kind=kind if after else RegionKind.REMOVED,
                class_before=item.classes[0] if before else None,
                class_after=item.classes[1] if after else None,
                transient=item.classes[0] in TRANSIENT_CLASSES,
                name=item.name,
                width_m=size_m[:2].max(),
                height_m=size_m[2],
                route_distance_m=shapely.distance(routes, shapely.Point(item.position[:2])).max(),
                passed=bool(passed_min_y <= item.position[1] <= passed_max_y),
                visible_frames_before=count_visible_frames(casters[0], positions[0], points, index),
                visible_frames_after=count_visible_frames(casters[1], positions[1], points, index),
                footprint=shapely.MultiPoint([*map(convert_to_degrees, outline)]).convex_hull,
            )


def sample_changed_surface(item: SceneObject) -> np.ndarray:
    """Return (n, 3) points on the surfaces of `item` that differ between the dates."""
    before, after = item.models
    if item.label == ObjectLabel.COLOR_CHANGE:
        repainted = [
            mesh0
            for mesh0, mesh1 in zip(before, after, strict=True)
            if not np.array_equal(mesh0.texture.texels, mesh1.texture.texels)
        ]
        return sample_surface(repainted, _SURFACE_SAMPLES)
    if item.label != ObjectLabel.CHANGE:
        return sample_surface(before + after, _SURFACE_SAMPLES)
    points, distances_m = [], []
    for source, target in ((before, after), (after, before)):
        points.append(sample_surface(source, _SURFACE_SAMPLES))
        distances_m.append(KDTree(sample_surface(target, _REFERENCE_SAMPLES)).query(points[-1])[0])
    distance_m = np.concatenate(distances_m)
    return np.concatenate(points)[distance_m >= min(_MIN_DISPLACEMENT_M, distance_m.max())]


def sample_surface(model: Model, count: int) -> np.ndarray:
    """Return (count, 3) points, uniformly distributed over the area of `model`."""
    rng, triangles = np.random.default_rng(0), get_triangles(model).astype(np.float64)
    edges = triangles[:, 1:] - triangles[:, :1]
    areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1)
    chosen = rng.choice(triangles, count, p=areas / areas.sum())
    return np.einsum("ij,ijk->ik", rng.dirichlet(np.ones(3), count), chosen)


def count_visible_frames(
    caster: RayCaster, cameras: np.ndarray, points: np.ndarray, model_index: int
) -> int:
    """Count the (n, 3) `cameras` that show (m, 3) `points`; model `model_index` hides none."""
    frame_count = 0
    distances_m = np.linalg.norm(cameras[:, :2] - points[:, :2].mean(axis=0), axis=1)
    for camera in cameras[distances_m <= MAX_VIEW_DISTANCE_M]:
        range_m = np.linalg.norm(points - camera, axis=1)
        directions = ((points - camera) / range_m[:, None]).astype(np.float32)
        hits = caster.cast_rays(np.tile(camera.astype(np.float32), (len(points), 1)), directions)
        is_nearer = hits.range_m < range_m[hits.ray_index] - _MIN_DISPLACEMENT_M
        occluded_count = np.count_nonzero(is_nearer & (hits.model_index != model_index))
        frame_count += int(1 - occluded_count / len(points) >= MIN_VISIBLE_SHARE)
    return frame_count
