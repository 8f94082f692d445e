"""Bundle adjustment with pycolmap, which makes neighboring poses agree to a fraction of a pixel."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from ...geometry.camera import Camera
from ...geometry.pose import OPENCV_FROM_CAMERA, Pose
from .pose_graph import Edges, PoseEstimate
from .relative_poses import Keypoints

_SPHERE_SHAPE = (512, 1024)  # every camera's rays are expressed as pixels of this panorama
_MAX_INITIAL_ERROR_RAD = 0.025
_LOSS_SCALE_PX = 0.5
_MAX_ITERATION_COUNT = 15
_MIN_OBSERVATION_COUNT = 30  # per frame
_MIN_SHARED_COUNT = 10  # of the points that connect two frames
_MAX_INLIER_ERROR_PX = 0.8


class AdjustedPose(NamedTuple):
    """A frame's pose after the adjustment.

    Attributes:
        pose: It has no GPS prior, so over a long distance it drifts from the frame's estimate.
        component: Frames that share this label are connected by matches.
        cross_date_count: The most points that it shares with one frame of the other date.
    """

    pose: Pose
    component: int
    cross_date_count: int


def adjust_poses(
    estimates: Sequence[PoseEstimate],
    dates: Sequence[int],
    keypoints: Sequence[Keypoints | None],
    edges: Edges,
) -> dict[int, AdjustedPose]:
    """Return, by frame index, the adjusted poses of the frames that have enough good matches."""
    import pycolmap

    frames, rays, tracks, points = _triangulate_tracks(estimates, keypoints, edges)
    if not len(points):
        return {}
    reconstruction, config = pycolmap.Reconstruction(), pycolmap.BundleAdjustmentConfig()
    height, width = _SPHERE_SHAPE
    reconstruction.add_camera_with_trivial_rig(
        pycolmap.Camera(
            model="EQUIRECTANGULAR", width=width, height=height, params=[width, height], camera_id=0
        )
    )
    pixels = np.column_stack(Camera().project(rays, _SPHERE_SHAPE))
    members = {int(frame): np.flatnonzero(frames == frame) for frame in np.unique(frames)}
    point_ids = [reconstruction.add_point3D(point, pycolmap.Track()) for point in points]
    for frame, rows in members.items():
        pose = estimates[frame].pose
        rotation = OPENCV_FROM_CAMERA @ pose.rotation.T
        reconstruction.add_image_with_trivial_frame(
            pycolmap.Image(str(frame), pixels[rows], camera_id=0, image_id=frame),
            pycolmap.Rigid3d(pycolmap.Rotation3d(rotation), -rotation @ pose.position),
        )
        config.add_image(frame)
        for index, track in enumerate(tracks[rows].tolist()):
            reconstruction.add_observation(point_ids[track], pycolmap.TrackElement(frame, index))
    options = pycolmap.BundleAdjustmentOptions(
        refine_focal_length=False, refine_extra_params=False, print_summary=False
    )
    options.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
    options.ceres.loss_function_scale = _LOSS_SCALE_PX
    options.ceres.solver_options.max_num_iterations = _MAX_ITERATION_COUNT
    options.ceres.solver_options.num_threads = 1  # for a reproducible result
    pycolmap.create_default_bundle_adjuster(options, config, reconstruction).solve()

    points = np.array([reconstruction.point3D(point_id).xyz for point_id in point_ids])
    poses, is_inlier = {}, np.zeros(len(frames), bool)
    for frame, rows in members.items():
        transform = reconstruction.image(frame).cam_from_world().inverse()
        pose = Pose(transform.translation.copy(), transform.rotation.matrix() @ OPENCV_FROM_CAMERA)
        errors_rad = _compute_errors_rad(rays[rows], pose.transform_to_camera(points[tracks[rows]]))
        is_accurate = errors_rad * width / (2 * np.pi) < _MAX_INLIER_ERROR_PX
        if is_accurate.sum() >= max(_MIN_OBSERVATION_COUNT, len(rows) / 2):
            poses[frame], is_inlier[rows] = pose, is_accurate
    visibility = sparse.csr_array(
        (np.ones(is_inlier.sum()), (frames[is_inlier], tracks[is_inlier])),
        (len(dates), len(points)),
    )
    shared_counts = (visibility @ visibility.T).toarray()
    _, components = csgraph.connected_components(shared_counts >= _MIN_SHARED_COUNT, directed=False)
    cross_date_counts = (shared_counts * np.not_equal.outer(dates, dates)).max(axis=1)
    return {
        frame: AdjustedPose(pose, int(components[frame]), int(cross_date_counts[frame]))
        for frame, pose in poses.items()
    }


def _triangulate_tracks(
    estimates: Sequence[PoseEstimate], keypoints: Sequence[Keypoints | None], edges: Edges
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Chain the matches into tracks.

    Returns:
        Each observation's frame, ray in camera axes and track, and each track's world point.
    """
    frame_rays = [item.rays if item else np.zeros((0, 3)) for item in keypoints]
    offsets = np.cumsum([0, *map(len, frame_rays)])
    matches = [
        edge.keypoint_indices + offsets[list(ends), None] for ends, edge in edges.items() if edge
    ]
    first, second = np.hstack([np.zeros((2, 0), int), *matches])
    graph = sparse.coo_array((np.ones(len(first)), (first, second)), (offsets[-1],) * 2)
    nodes = np.union1d(first, second)
    tracks = csgraph.connected_components(graph, directed=False)[1][nodes]
    frames, rays = np.searchsorted(offsets, nodes, "right") - 1, np.vstack(frame_rays)[nodes]
    origins = np.array([estimate.pose.position for estimate in estimates])[frames]
    directions = np.matvec(np.array([e.pose.rotation for e in estimates])[frames], rays)
    # The point nearest to a track's rays solves a 3x3 linear system.
    projectors = np.eye(3) - directions[:, :, None] * directions[:, None]
    matrices, vectors = np.tile(1e-9 * np.eye(3), (offsets[-1], 1, 1)), np.zeros((offsets[-1], 3))
    np.add.at(matrices, tracks, projectors)
    np.add.at(vectors, tracks, np.matvec(projectors, origins))
    points = np.linalg.solve(matrices, vectors[..., None])[..., 0]
    is_outlier = _compute_errors_rad(directions, points[tracks] - origins) > _MAX_INITIAL_ERROR_RAD
    is_kept = ~np.isin(tracks, tracks[is_outlier])
    kept_tracks, tracks = np.unique(tracks[is_kept], return_inverse=True)
    return frames[is_kept], rays[is_kept], tracks, points[kept_tracks]


def _compute_errors_rad(rays: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return the angles between (N, 3) unit `rays` and (N, 3) `vectors`."""
    return np.arctan2(np.linalg.norm(np.cross(rays, vectors), axis=1), np.vecdot(rays, vectors))
