"""The semantic class of a point cluster, by rules on the shape of the object that it belongs to.

A mobile scanner records a static surface in many sweeps, and a moving one at another position in
each sweep. A moving object therefore leaves a trail, or a row of partial copies, that is sampled
about as sparsely as the ground beneath it.

The size limits are those of road vehicles and people. The feature thresholds were chosen on
PandaSet scene 001; see benchmarks/cluster_classes.py.
"""

from collections.abc import Sequence

import numpy as np
import shapely

from ..clouds.ground import GROUND_THICKNESS_M
from ..clouds.residuals import PreparedScan
from ..clouds.voxel_cloud import VoxelCloud
from ..labels import TRANSIENT_CLASSES
from .neighborhood import HORIZONTAL, has_neighbors
from .shape_features import ShapeContext, ShapeFeatures

_MIN_OBJECT_HEIGHT_M = 0.28  # above curbs
_MAX_BASE_HEIGHT_M = 0.5  # an object that begins higher does not stand on the ground
_MAX_CAR_HEIGHT_M = 2.3
_CONTEXT_MARGIN_M = 3.0  # around a cluster's bounding box; longer trails are cropped
_SEGMENT_VOXEL_M, _SEGMENT_LINK_M = 0.2, 0.45
_CONTACT_DISTANCE_M, _ADJACENT_DISTANCE_M = 0.2, 0.6
_MAX_CONTACT_FRACTION = 0.2  # of a free-standing cluster's points
_MIN_SOLID_WIDTH_M, _MIN_SOLID_POINT_COUNT = 0.3, 25
_PERSON_CONTEXT_M = 0.9
_MAX_FRAGMENT_DISTANCE_M = 0.8  # horizontally, from a loose fragment to its vehicle
_COLUMN_SECTION_M, _COLUMN_MARGIN_M = 0.4, 0.25
_MAX_TRAJECTORY_STEP_M = 6.0  # sensor positions farther apart are tripod stations
_MAX_PATH_DISTANCE_M = 0.9  # half the capture vehicle's width


def classify_clusters(scan: PreparedScan, clusters: Sequence[np.ndarray]) -> list[str]:
    """Predict the semantic class of clusters of one scan.

    A cluster may be a fragment of an object or of a moving object's trail. It is then classified
    together with the points that it is connected to.

    Args:
        scan: The scan, with its ground model.
        clusters: Non-empty index arrays into `scan.voxel_cloud.points`.

    Returns:
        One of `labels.CLASSES` per cluster. Those in `labels.TRANSIENT_CLASSES` are transient.
    """
    points, path = scan.voxel_cloud.points, _build_driven_path(scan)
    x_order = np.argsort(points[:, 0], kind="stable")
    sorted_x, sorted_y = points[x_order, 0], points[x_order, 1]
    in_cluster, classes, fragment_indices = np.zeros(len(points), bool), [], []
    for cluster in clusters:
        xy = points[cluster, :2]
        low, high = xy.min(axis=0) - _CONTEXT_MARGIN_M, xy.max(axis=0) + _CONTEXT_MARGIN_M
        strip = slice(*np.searchsorted(sorted_x, [low[0], high[0]]))
        indices = x_order[strip][(sorted_y[strip] > low[1]) & (sorted_y[strip] < high[1])]
        nearby = points.take(indices, axis=0)
        height_m = scan.ground.compute_height_above(nearby)
        context = ShapeContext(nearby, height_m, scan.ground.has_ground)
        is_on_path = path.dwithin(shapely.Point(np.median(xy, axis=0)), _MAX_PATH_DISTANCE_M)
        in_cluster[cluster] = True
        classes.append(_classify_cluster(context, in_cluster[indices], is_on_path))
        if classes[-1] not in TRANSIENT_CLASSES and _is_loose_fragment(
            context, in_cluster[indices]
        ):
            fragment_indices.append(len(classes) - 1)
        in_cluster[cluster] = False
    # Glass and gaps between scan lines separate parts of a vehicle from the rest.
    vehicles = [c for c, name in zip(clusters, classes, strict=True) if name == "vehicle"]
    if vehicles and fragment_indices:
        footprint = VoxelCloud(points[np.concatenate(vehicles)] * HORIZONTAL, np.zeros(3))
        for index in fragment_indices:
            distance_m = footprint.find_nearest(points[clusters[index]] * HORIZONTAL)[0]
            if distance_m.min() < _MAX_FRAGMENT_DISTANCE_M:
                classes[index] = "vehicle"
    return classes


def _is_loose_fragment(context: ShapeContext, in_cluster: np.ndarray) -> bool:
    """Whether a cluster is within a car's height, clear of the ground, and not a prism."""
    shape = ShapeFeatures(context, np.flatnonzero(in_cluster))
    is_suspended = _MIN_OBJECT_HEIGHT_M < shape.bottom_m <= shape.top_m < _MAX_CAR_HEIGHT_M
    return is_suspended and not _is_prism(shape)


def _build_driven_path(scan: PreparedScan) -> shapely.MultiLineString:
    """Return the horizontal path of a mobile scanner; it is empty if that is unknown."""
    if scan.cloud.scanner is None:
        return shapely.MultiLineString()
    xy = (scan.cloud.scanner - scan.voxel_cloud.origin)[:, :2]
    steps = np.stack([xy[:-1], xy[1:]], axis=1)
    is_driven = np.hypot(*np.diff(xy, axis=0).T) < _MAX_TRAJECTORY_STEP_M
    return shapely.MultiLineString(list(steps[is_driven]))


def _classify_cluster(context: ShapeContext, in_cluster: np.ndarray, is_on_path: bool) -> str:
    is_elevated = context.height_m > _MIN_OBJECT_HEIGHT_M
    cluster = np.flatnonzero(in_cluster & is_elevated)
    if not len(cluster):
        is_flat = np.quantile(context.height_m[in_cluster], 0.9) < GROUND_THICKNESS_M
        return "ground" if is_flat else "furniture"
    shape = ShapeFeatures(context, cluster)
    is_grounded = shape.bottom_m < _MAX_BASE_HEIGHT_M
    if is_on_path and shape.top_m < _MAX_CAR_HEIGHT_M:
        # The capture vehicle drove through it, so it moved, unless it is evidently a solid.
        is_sampled = len(cluster) >= _MIN_SOLID_POINT_COUNT
        if not (is_grounded and is_sampled and (shape.top_m < 1 or _is_prism(shape))):
            return "vehicle"
    if is_grounded and _is_vehicle(shape):
        return "vehicle"
    segment = _find_connected_points(context, is_elevated, cluster)
    if len(segment) == len(cluster):
        return _classify_shape(shape)

    voxels = VoxelCloud(context.points[cluster], np.zeros(3))
    distance_m = voxels.find_nearest(context.points[segment], 1, _ADJACENT_DISTANCE_M)[0]
    contact_count = np.count_nonzero((distance_m < _CONTACT_DISTANCE_M) & ~in_cluster[segment])
    is_free_standing = is_grounded and contact_count < _MAX_CONTACT_FRACTION * len(cluster)
    if is_free_standing and (_is_prism(shape) or _is_person(shape)):
        return _classify_shape(shape)
    # A box or a post is static even where a trail passes through it.
    is_solid = is_grounded and shape.width_m > _MIN_SOLID_WIDTH_M and _is_prism(shape)
    if not is_solid and (name := _classify_low_segment(context, is_elevated, cluster)):
        return name
    segment_class = _classify_shape(ShapeFeatures(context, segment))
    if is_solid:
        return "building" if segment_class == "building" else _classify_shape(shape)
    if segment_class in TRANSIENT_CLASSES:
        return segment_class
    if is_free_standing:
        return _classify_shape(shape)
    # One segment may join a facade, a tree and a lamp post, so only the adjacent points count.
    adjacent = ShapeFeatures(context, segment[np.isfinite(distance_m)])
    if _is_foliage(adjacent):
        return "vegetation"
    is_wall = segment_class == "building" and adjacent.length_m > 2 * _ADJACENT_DISTANCE_M
    return "building" if is_wall else "furniture"


def _classify_low_segment(
    context: ShapeContext, is_elevated: np.ndarray, cluster: np.ndarray
) -> str | None:
    """Return the transient class, if any, of the segment without walls, poles and trunks."""
    is_low = is_elevated & (context.height_m < _MAX_CAR_HEIGHT_M)
    if is_low[cluster].mean() <= 0.5:
        return None
    in_section = is_elevated & ~is_low & (context.height_m < _MAX_CAR_HEIGHT_M + _COLUMN_SECTION_M)
    footprint = context.points * HORIZONTAL
    is_low[is_low] = ~has_neighbors(footprint[is_low], footprint[in_section], _COLUMN_MARGIN_M)
    if is_low[cluster].mean() <= 0.5:
        return None
    segment = _find_connected_points(context, is_low, cluster[is_low[cluster]])
    shape = ShapeFeatures(context, segment)
    if _is_vehicle(shape) and not _is_person(shape):
        return "vehicle"
    # A pedestrian's trail bends, and passes close to street furniture.
    is_near = has_neighbors(footprint[segment], footprint[cluster], _PERSON_CONTEXT_M)
    is_person = _is_person(shape) or _is_person(ShapeFeatures(context, segment[is_near]))
    return "person" if is_person else None


def _find_connected_points(
    context: ShapeContext, mask: np.ndarray, cluster: np.ndarray
) -> np.ndarray:
    """Return the indices of the points in `mask` that are connected to its subset `cluster`."""
    indices = np.flatnonzero(mask)
    voxels = VoxelCloud(context.points[indices], np.zeros(3), _SEGMENT_VOXEL_M)
    labels = voxels.label_clusters(12, _SEGMENT_LINK_M)[voxels.voxel_indices]
    return indices[np.isin(labels, labels[np.searchsorted(indices, cluster)])]


def _classify_shape(shape: ShapeFeatures) -> str:
    if _is_person(shape):
        return "person"
    # Nothing static is suspended at car height above scanned ground.
    is_suspended = _MAX_BASE_HEIGHT_M < shape.bottom_m <= shape.top_m < _MAX_CAR_HEIGHT_M
    if _is_vehicle(shape) or (is_suspended and shape.sparsity > 0.25 and not _is_prism(shape)):
        return "vehicle"
    if _is_foliage(shape):
        return "vegetation"
    is_building = shape.top_m > 2.2 and (shape.length_m > 4 or shape.width_m > 1.8)
    return "building" if is_building else "furniture"


def _is_prism(shape: ShapeFeatures) -> bool:
    """Whether it has the upright sides of a box, a post or a panel."""
    return shape.rectilinearity > 0.6 or (shape.rectilinearity > 0.35 and shape.taper > 0.75)


def _is_foliage(shape: ShapeFeatures) -> bool:
    """Whether its points fill a volume without any orientation."""
    return shape.scatter > 0.5 and shape.rectilinearity < 0.32


def _is_vehicle(shape: ShapeFeatures) -> bool:
    """Whether it is a vehicle, a vehicle's trail, or one sweep of a moving vehicle."""
    width_m, length_m, top_m = shape.width_m, shape.length_m, shape.top_m
    if not (1.1 < top_m < 4.3 and shape.bottom_m < 1 and width_m > 0.7 and length_m > 1.4):
        return False
    if top_m > _MAX_CAR_HEIGHT_M or _is_prism(shape):  # a truck, unless a container or a tree
        is_truck = length_m > 4 and 1.5 < width_m < 3.2 and top_m > 1.7 and shape.taper > 0.3
        return is_truck and shape.has_clearance and not _is_foliage(shape)
    if _is_foliage(shape) and shape.sparsity < 0.3:  # a trail fills a volume too, but sparsely
        return False
    if 1.4 < width_m < 2.9 and length_m > 2 and shape.taper > 0.18:
        return True
    return shape.sparsity > (0.55 if width_m > 1.3 and length_m > 2 else 0.8)


def _is_person(shape: ShapeFeatures) -> bool:
    """Whether it is a standing person, or the trail of a walking one."""
    width_m, length_m = shape.width_m, shape.length_m
    if not (1.35 < shape.top_m < 2.1 and shape.bottom_m < 1 and 0.18 < width_m < 1.3):
        return False
    if length_m > 1.2:
        return length_m > 2 * width_m and shape.sparsity > 0.42 and not _is_prism(shape)
    has_head = length_m > 0.35 and 0.1 < shape.head_length_m < min(0.4, 0.7 * length_m)
    return has_head and shape.scatter < 0.68 and not _is_prism(shape)
