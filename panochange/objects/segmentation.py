"""Seeded graph segmentation of a listed object from the objects around it."""

import cv2
import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from ..clouds.voxel_cloud import VoxelCloud, build_knn_graph
from .neighborhood import HORIZONTAL, NEIGHBORHOOD_RADIUS_M, NeighborhoodPair

# Street furniture is upright, so a vertical gap separates less than a horizontal one.
AXIS_SCALE = np.array([1, 1, 0.4], np.float32)

_MAX_SEED_DISTANCE_M = 0.9  # from the listed position to the nearest part of its object
_SEED_TOLERANCE_M = 0.1  # beyond the nearest point
_BACKGROUND_RADIUS_M = NEIGHBORHOOD_RADIUS_M - 0.3  # farther points seed the background
_GRAPH_SCALE = 0.8  # coarsens the graph's voxels
_EDGES_PER_NODE = 10
_EDGE_LENGTH_RANGE_M = (0.1, 0.22)  # the longest edge in the densest and the sparsest scans
_MAX_STACK_GAP_M = 0.4

_STEM_HEIGHT_RANGE_M = (1.35, 2.1)  # above parked bicycles, and below tree crowns
_CLUTTER_DISTANCE_M = 0.55  # from a stem; what reaches farther is not part of its base
_WHEEL_HEIGHT_M = 0.5
_MIN_CROWN_HEIGHT_M, _MIN_CROWN_AREA_M2 = 2.6, 0.8


def compute_seed_distance_m(points: np.ndarray, height_m: np.ndarray) -> np.ndarray:
    """Return the distance (N,) to the listed position, with height discounted.

    An object's base may be occluded, so its nearest point may be well above the position.

    Args:
        points: (N, 3), in meters from the listed position.
        height_m: (N,), above the ground.
    """
    vertical_m = np.minimum(height_m, np.abs(points[:, 2]))
    crown_penalty_m = 0.3 * np.maximum(vertical_m - _MIN_CROWN_HEIGHT_M, 0)
    return np.hypot(points[:, 0], points[:, 1]) + 0.1 * vertical_m + crown_penalty_m


def segment_object(neighborhoods: NeighborhoodPair) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the listed object's points in each date's neighborhood.

    The dates are overlaid. Foreground seeds at the listed position compete, by geodesic distance,
    with background seeds at the neighborhood's boundary. Around a post or a trunk, parked objects
    and tree crowns are then removed.
    """
    elevated = [neighborhood.elevated_indices for neighborhood in neighborhoods]
    points = np.concatenate([neighborhoods[e].points[elevated[e]] for e in (0, 1)])
    height_m = np.concatenate([neighborhoods[e].height_m[elevated[e]] for e in (0, 1)])
    epochs = np.arange(len(points)) >= len(elevated[0])
    mask = _grow_region(points, height_m)
    # A stem may lean at one date, so each date's is found separately.
    stem = np.zeros(len(points), bool)
    for epoch in (0, 1):
        candidates = np.flatnonzero(mask & (epochs == epoch))
        stem[candidates] = _find_stem(points[candidates], height_m[candidates])
    clutter = _find_clutter(points[mask], height_m[mask], stem[mask])
    if clutter.any():
        mask[mask] = ~clutter
        mask[mask] = _grow_region(points[mask], height_m[mask]) | stem[mask]
    return elevated[0][mask[~epochs]], elevated[1][mask[epochs]]


def _grow_region(points: np.ndarray, height_m: np.ndarray) -> np.ndarray:
    """Return the mask of the points that are geodesically nearest to a foreground seed."""
    if not len(points):
        return np.zeros(0, bool)
    voxels = VoxelCloud(points * (AXIS_SCALE * _GRAPH_SCALE), np.zeros(3))
    nodes, graph = points[voxels.source_indices], _build_graph(voxels)
    seed_distance_m = compute_seed_distance_m(nodes, height_m[voxels.source_indices])
    seed_distance_m[np.diff(graph.indptr) < 2] = np.inf  # outliers
    is_seed = seed_distance_m < min(seed_distance_m.min() + _SEED_TOLERANCE_M, _MAX_SEED_DISTANCE_M)
    if not is_seed.any():
        return np.zeros(len(points), bool)
    sources = np.flatnonzero(is_seed | (np.hypot(nodes[:, 0], nodes[:, 1]) > _BACKGROUND_RADIUS_M))
    nearest_source = dijkstra(graph, False, sources, return_predecessors=True, min_only=True)[2]
    is_unreached = nearest_source < 0
    mask = ~is_unreached & is_seed[np.maximum(nearest_source, 0)]
    components = np.where(is_unreached, connected_components(graph, directed=False)[1], -1)
    return _add_stacked_components(mask, nodes, components)[voxels.voxel_indices]


def _build_graph(voxels: VoxelCloud) -> csr_array:
    """Link near nodes, with weights under which a path's cost is dominated by its longest edge."""
    max_distance = _EDGE_LENGTH_RANGE_M[1] * _GRAPH_SCALE
    distances, neighbors = voxels.find_nearest(voxels.points, _EDGES_PER_NODE + 1, max_distance)
    length_m, neighbors = distances[:, 1:] / _GRAPH_SCALE, neighbors[:, 1:]
    max_length_m = np.clip(2.2 * length_m[:, 2], *_EDGE_LENGTH_RANGE_M)
    is_linked = length_m < np.minimum(max_length_m[:, None], max_length_m[neighbors])
    return build_knn_graph(neighbors, is_linked, np.maximum(length_m, 0.04, dtype=np.float64) ** 6)


def _add_stacked_components(
    mask: np.ndarray, nodes: np.ndarray, components: np.ndarray
) -> np.ndarray:
    """Add the components just above or below the object: horizontal faces often go unscanned."""
    body, mask = nodes[mask], mask.copy()
    min_z, max_z = body[:, 2].min() - _MAX_STACK_GAP_M, body[:, 2].max() + _MAX_STACK_GAP_M
    is_near = (components >= 0) & (nodes[:, 2] > min_z) & (nodes[:, 2] < max_z)
    is_near &= np.hypot(nodes[:, 0], nodes[:, 1]) < _MAX_SEED_DISTANCE_M
    for label in np.unique(components[is_near]):
        component = components == label
        if _is_in_footprint(nodes[component], body) or _is_in_footprint(body, nodes[component]):
            mask |= component
    return mask


def _is_in_footprint(points: np.ndarray, footprint_points: np.ndarray) -> bool:
    hull = cv2.convexHull(np.ascontiguousarray(footprint_points[:, :2]))
    return cv2.pointPolygonTest(hull, points[:, :2].mean(axis=0).tolist(), True) > -0.08


def _find_stem(points: np.ndarray, height_m: np.ndarray) -> np.ndarray:
    """Return the mask of a post or a trunk at eye level."""
    min_height_m, max_height_m = _STEM_HEIGHT_RANGE_M
    stem = (height_m > min_height_m) & (height_m < max_height_m)
    stem[stem] = _grow_region(points[stem], height_m[stem])
    return stem


def _find_clutter(points: np.ndarray, height_m: np.ndarray, stem: np.ndarray) -> np.ndarray:
    """Return the mask of what is parked around a stem, and of the crown around its top."""
    seed_distance_m = compute_seed_distance_m(points, height_m)
    if stem.sum() < 5 or seed_distance_m[stem].min() > seed_distance_m.min() + 0.4:
        return np.zeros(len(points), bool)
    footprint = points * HORIZONTAL
    stem_distance_m = VoxelCloud(footprint[stem], np.zeros(3)).find_nearest(footprint)[0]
    is_beside, is_far = stem_distance_m > 0.05, stem_distance_m > _CLUTTER_DISTANCE_M
    is_high = height_m > _MIN_CROWN_HEIGHT_M
    has_crown = _measure_occupied_area(footprint[is_high & is_far]) > _MIN_CROWN_AREA_M2
    crown = is_high & is_beside & has_crown
    wheels = (height_m < _WHEEL_HEIGHT_M) & (stem_distance_m > 0.15)
    if np.count_nonzero(wheels & is_far) < 10:
        return crown
    # A plate that is mounted on the stem has no support beneath it.
    is_supported = VoxelCloud(footprint[wheels], np.zeros(3)).find_nearest(footprint)[0] < 0.15
    is_low = height_m < _STEM_HEIGHT_RANGE_M[0]
    return crown | is_low & is_beside & (is_supported | (height_m < _WHEEL_HEIGHT_M))


def _measure_occupied_area(footprint: np.ndarray, cell_m: float = 0.2) -> float:
    return len(np.unique(np.floor(footprint / cell_m) @ (1000, 1, 0))) * cell_m**2
