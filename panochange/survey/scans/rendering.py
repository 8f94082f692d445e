"""The images of one tile: panoramas of its changes, a crop of each change, and the plan view."""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from pykdtree.kdtree import KDTree

from ...clouds.changes import ScanChange
from ...clouds.cloud import Cloud
from ...clouds.comparison import CloudPair
from ...clouds.labeling import PointLabels
from ...clouds.rendering.panorama import render_panorama, render_panorama_pair
from ...clouds.tiling import ComparisonTile
from ...clouds.voxel_cloud import estimate_median_point, query_tree
from ...geometry.camera import Camera, wrap_angle_deg
from ...geometry.pose import Pose
from ...labels import RegionKind
from ...pipelines.cloud_pair import summarize_registration
from ...pipelines.rasterization import rasterize_point_labels
from ...pipelines.scan_changes import ChangeAnalysis, select_viewpoint_near
from ...results.change_map import CHANGE_RGB, ChangeMap
from ...results.located_changes import CROP_SIZE_PX, Box

_MAX_VIEWPOINT_COUNT = 8  # per tile
_VIEWPOINT_RADIUS_M = 20.0  # a lasting change that is farther from all viewpoints gets its own
_PANORAMA_RADIUS_M = 50.0
_CROP_CONTEXT_FACTOR = 1.5  # the crop's radius, in radii of the change
_MIN_CROP_RADIUS_M = 0.8
_CROP_CLEARANCE_M = 0.3  # points this near to the change, or to its base height, are never culled
_CROP_OUTLINE_DISTANCE_M = 0.15
_PLAN_SIZE_PX = 400
_PLAN_HEIGHTS_M, _PLAN_GRAY_LEVELS = (0, 2, 10), (225, 170, 110)
_PLAN_RGB_BY_KIND = {  # from Okabe and Ito's palette
    RegionKind.ADDED: (0, 158, 115),
    RegionKind.REMOVED: (213, 94, 0),
    RegionKind.CHANGED: CHANGE_RGB,
}
_PLAN_TRANSIENT_RGB = (160, 200, 230)


def select_tile_viewpoints(
    pair: CloudPair, tile: ComparisonTile, changes: Sequence[ScanChange]
) -> np.ndarray:
    """Return (M, 3) viewpoints near the lasting `changes`, largest first; at least one."""
    viewpoints: list[np.ndarray] = []
    for change in changes:
        distances_m = [math.dist(change.position[:2], viewpoint[:2]) for viewpoint in viewpoints]
        if distances_m and (change.is_transient or min(distances_m) < _VIEWPOINT_RADIUS_M):
            continue
        viewpoint = select_viewpoint_near(pair, change.position, change.width_m)
        if not any(np.array_equal(viewpoint, selected) for selected in viewpoints):
            viewpoints.append(viewpoint)
        if len(viewpoints) == _MAX_VIEWPOINT_COUNT:
            break
    if not viewpoints:
        xyz = pair.clouds[0].xyz
        core = xyz[tile.contains(xyz)]
        viewpoints = [
            select_viewpoint_near(pair, estimate_median_point(core if len(core) else xyz))
        ]
    return np.array(viewpoints)


def render_change_map(
    pair: CloudPair, analysis: ChangeAnalysis, method: str, viewpoint: np.ndarray, width: int
) -> ChangeMap:
    """Render both dates and their changes on a full sphere of `width` pixels that faces +Y.

    Args:
        pair: The registered clouds.
        analysis: Their point labels and changes.
        method: The point method's name, which the result records.
        viewpoint: The (3,) position of the camera in meters.
        width: The panorama's width in pixels.
    """
    voxel_clouds = [scan.voxel_cloud for scan in pair.scans]
    crops = [v.find_in_square(viewpoint - pair.origin, _PANORAMA_RADIUS_M) for v in voxel_clouds]
    clouds = [_select_voxels(pair, epoch, rows) for epoch, rows in enumerate(crops)]
    indices = [v.source_indices[rows] for v, rows in zip(voxel_clouds, crops, strict=True)]
    return rasterize_point_labels(
        [
            PointLabels(labels.score[rows], labels.label[rows])
            for labels, rows in zip(analysis.labels, indices, strict=True)
        ],
        render_panorama_pair(clouds, Pose.from_angles(viewpoint), (width // 2, width)),
        pair.threshold_m,
        method,
        summarize_registration(pair.registration),
        {"at": pair.clouds[0].to_file_units(viewpoint).tolist(), "heading_deg": 0.0},
        [classes[rows] for classes, rows in zip(analysis.classes, indices, strict=True)],
    )


def select_best_view(
    change: ScanChange, viewpoints: np.ndarray, masks: Sequence[np.ndarray]
) -> tuple[int, Box]:
    """Return the index of the panorama with the most changed pixels on a change, and its box.

    Args:
        change: The change.
        viewpoints: (M, 3) viewpoints. If the change is occluded from all, the nearest is selected.
        masks: The (H, W) change mask of each viewpoint.
    """
    boxes, pixel_counts = [_compute_box(change, viewpoint) for viewpoint in viewpoints], []
    for box, mask in zip(boxes, masks, strict=True):
        left, top, right, bottom = np.rint(np.multiply(box, mask.shape[::-1] * 2)).astype(int)
        pixel_counts.append(mask[top:bottom].take(range(left, right), axis=1, mode="wrap").sum())
    distances_m = np.linalg.norm(viewpoints - change.position, axis=1)
    index = int(np.lexsort((distances_m, np.negative(pixel_counts)))[0])
    return index, boxes[index]


def _compute_box(change: ScanChange, viewpoint: np.ndarray) -> Box:
    """Return the bounding box of a change in the `render_change_map` panorama of `viewpoint`."""
    center_deg, _ = _compute_angles_deg(change.position - viewpoint)
    bearings_deg, elevations_deg = _compute_angles_deg(change.xyz - viewpoint)
    bearings_deg = wrap_angle_deg(bearings_deg - center_deg) + center_deg
    left = (bearings_deg.min() / 360 + 0.5) % 1
    top, bottom = 0.5 - elevations_deg.max() / 180, 0.5 - elevations_deg.min() / 180
    return float(left), float(top), float(left + np.ptp(bearings_deg) / 360), float(bottom)


def render_crops(pair: CloudPair, change: ScanChange, viewpoint: np.ndarray) -> list[np.ndarray]:
    """Return a uint8 (S, S, 3) perspective view of a change at each date, with its outline.

    Only its surroundings are rendered, without the objects in front of it. A transient change,
    of which a street has hundreds, is rendered at half the resolution.
    """
    center = change.position + np.array([0, 0, change.height_m / 2])
    radius_m = _CROP_CONTEXT_FACTOR * max(change.width_m, change.height_m) / 2
    radius_m = max(radius_m, _MIN_CROP_RADIUS_M)
    bearing_deg, _ = _compute_angles_deg(center - viewpoint)
    rotation = Pose.from_angles(center, float(bearing_deg), -20).rotation
    distance_m = 3 * radius_m
    pose = Pose(center - distance_m * rotation[:, 1], rotation)
    size_px = CROP_SIZE_PX // 2 if change.is_transient else CROP_SIZE_PX
    shape, focal_px = (size_px, size_px), size_px / 2 * distance_m / radius_m
    camera = Camera.from_intrinsics(shape, focal_px, focal_px, size_px / 2, size_px / 2)
    forward = (rotation[:, 1] * (1, 1, 0)).astype(np.float32)
    near_depth_m = ((change.xyz - pair.origin) @ forward).min() - _CROP_CLEARANCE_M
    max_ground_z = change.base_z - pair.origin[2] + _CROP_CLEARANCE_M
    crops = []
    for epoch, changed_xyz in enumerate((change.xyz0, change.xyz1)):
        voxels = pair.scans[epoch].voxel_cloud
        rows = voxels.find_in_square(center - pair.origin, 1.5 * radius_m)
        points = voxels.points.take(rows, axis=0)
        is_kept = (points @ forward > near_depth_m) | (points[:, 2] < max_ground_z)
        rows = rows[is_kept & (abs(points[:, 2] + pair.origin[2] - center[2]) < 2 * radius_m)]
        cloud = _select_voxels(pair, epoch, rows[:: 1 + 2 * len(rows) // size_px**2])
        view = render_panorama(cloud, pose, shape, camera)
        rgb = cv2.resize(view.rgb, (CROP_SIZE_PX, CROP_SIZE_PX))
        if len(changed_xyz):
            tree = KDTree((changed_xyz - center).astype(np.float32))
            nearest_m, _ = query_tree(tree, cloud.xyz - center, 1, _CROP_OUTLINE_DISTANCE_M)
            mask = np.append(np.isfinite(nearest_m), False).take(view.index).view(np.uint8)
            mask = cv2.resize(mask, rgb.shape[:2], interpolation=cv2.INTER_NEAREST)
            mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((7, 7), np.uint8))
            outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
            cv2.drawContours(rgb, outlines, -1, CHANGE_RGB, 2)
        crops.append(rgb)
    return crops


def render_plan(pair: CloudPair, tile: ComparisonTile, changes: Sequence[ScanChange]) -> np.ndarray:
    """Return the uint8 (S, S, 4) top view of the core, with +Y up and transparent where empty.

    The later date is gray, darker with the height above the ground, and `changes` are colored.
    """
    (min_x, _), (max_x, max_y) = tile.core_bounds

    def find_pixels(xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        offsets = np.array([max_y - xyz[:, 1], xyz[:, 0] - min_x]) / (max_x - min_x)
        rows, columns = (offsets * _PLAN_SIZE_PX).astype(np.intp).clip(0, _PLAN_SIZE_PX - 1)
        return rows, columns

    scan = pair.scans[1]
    points = scan.voxel_cloud.points[tile.contains(scan.voxel_cloud.points + pair.origin)]
    height_m = np.full((_PLAN_SIZE_PX,) * 2, -1, np.float32)
    np.maximum.at(
        height_m,
        find_pixels(points + pair.origin),
        scan.ground.compute_height_above(points).clip(0),
    )
    closed_m = cv2.morphologyEx(height_m, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    gray = np.interp(closed_m, _PLAN_HEIGHTS_M, _PLAN_GRAY_LEVELS)
    rgba = np.dstack([gray, gray, gray, 255 * (closed_m >= 0)]).astype(np.uint8)
    for change in reversed(changes):
        rgb = _PLAN_TRANSIENT_RGB if change.is_transient else _PLAN_RGB_BY_KIND[change.kind]
        rgba[find_pixels(change.xyz[tile.contains(change.xyz)])] = (*rgb, 255)
    return rgba


def _compute_angles_deg(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the bearings from +Y and the elevations of (..., 3) vectors."""
    x, y, z = vectors.T
    return np.degrees(np.arctan2(x, y)), np.degrees(np.arctan2(z, np.hypot(x, y)))


def _select_voxels(pair: CloudPair, epoch: int, rows: np.ndarray) -> Cloud:
    """Return the registered voxels `rows` of `epoch`, with the attributes of their points."""
    voxels = pair.scans[epoch].voxel_cloud
    cloud = pair.clouds[epoch].subset(voxels.source_indices[rows])
    return replace(cloud, xyz=voxels.points.take(rows, axis=0) + pair.origin)
