"""Relative pose estimation and dense matching, on simulated views with known poses."""

import numpy as np
import pytest

from panochange.geometry.camera import wrap_angle_deg
from panochange.geometry.pose import build_rotation_matrix, compute_euler_angles
from panochange.images.alignment.dense import match_densely
from panochange.images.alignment.relative_pose import RelativePose, estimate_pose_and_alignment


def test_rays_are_transferred_by_the_parallax_of_their_depth():
    # t1 is 1 m to the right and faces backward; the point is 1 m ahead of t0.
    pose = RelativePose(build_rotation_matrix(180), np.array([1.0, 0, 0]))
    assert pose.transfer_rays(np.array([0.0, 1, 0]), 1.0) == pytest.approx([1, -1, 0])
    ray1 = np.array([1.0, -1, 0]) / np.sqrt(2)
    assert pose.invert().transfer_rays(ray1, 1 / np.sqrt(2)) == pytest.approx([0, 0.5**0.5, 0])


@pytest.fixture(scope="module")
def encodings(displaced_views, get_detector):
    return [get_detector("fast").encode(view.rgb) for view in displaced_views.unchanged]


def test_heading_and_direction_of_travel_are_recovered(displaced_views, encodings):
    pose, alignment = estimate_pose_and_alignment(*encodings)
    pose0, pose1 = displaced_views.poses
    expected = pose0.transform_to_camera(pose1.position)
    yaw_error_deg = compute_euler_angles(pose.rotation)[0] - pose1.heading_deg + pose0.heading_deg
    assert abs(wrap_angle_deg(yaw_error_deg)) < 3
    assert pose.translation @ expected / np.linalg.norm(expected) > np.cos(np.radians(6))
    assert alignment.matched
    assert alignment.translation == pytest.approx(pose.translation, abs=1e-3)


def test_dense_matches_have_the_true_depth(displaced_views, encodings):
    pose, _ = estimate_pose_and_alignment(*encodings)
    matches, view = match_densely(*encodings, pose), displaced_views.unchanged[0]
    rays = encodings[0].band.camera.compute_rays(encodings[0].valid_share.shape).reshape(-1, 3)
    x, y = displaced_views.camera.project(rays, view.range_m.shape)
    pixels = y.astype(int), x.astype(int)
    is_tested = (view.object_index[pixels] >= 0) & (rays[:, 2] > 0)
    errors = matches.depth_angles[1].numpy() - np.arctan(
        displaced_views.baseline_m / view.range_m[pixels]
    )
    assert np.median(np.abs(errors[is_tested])) < 1.2 * 2 * np.pi / 64  # 1.2 cells
