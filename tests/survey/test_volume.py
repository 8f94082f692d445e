"""The volume stage, on a corridor that is unlike the streets that its network was trained on."""

import math
from dataclasses import replace

import numpy as np
import pytest

from panochange.geometry.camera import Camera
from panochange.geometry.pose import Pose
from panochange.labels import ALL_CLASSES
from panochange.survey.locating.bundle_adjustment import AdjustedPose, adjust_poses
from panochange.survey.locating.pose_graph import PoseEstimate
from panochange.survey.locating.relative_poses import detect_keypoints, estimate_relative_pose
from panochange.survey.locating.tracks import Cylinder
from panochange.survey.locating.verification import find_changes
from panochange.survey.locating.views import View
from panochange.survey.locating.volume.changes import add_volume_changes
from panochange.survey.locating.volume.detection import VolumeObject
from panochange.survey.locating.volume.sampling import (
    INVALID,
    LEVEL_COUNT,
    STATIC,
    VIEW_COUNT,
    Band,
    Grid,
    sample_bands,
)
from panochange.survey.locating.volume.tiles import plan_tiles

from ..helpers.drives import draw_box
from .test_locating import CAMERA_HEIGHT_M, build_views, get_true_pose, render_corridor

FRAME_COUNT = 5
BOX_POSITIONS = {"added": (6, 8, 0), "removed": (-6, 5, 0), "unchanged": (-6, 12, 0)}


def build_view(index, date, pose, rgb):
    estimate = PoseEstimate(pose, CAMERA_HEIGHT_M, 0.1, 0.007, 0.5, True, True)
    return View(index, 2 * index + date, date, Camera(), estimate, None, [], rgb)


def get_exact_poses(views, cross_date_count=30):
    return {v.frame_index: AdjustedPose(v.estimate.pose, 0, cross_date_count) for v in views}


@pytest.fixture(scope="module")
def corridor_views():
    """Return views without detections, of a corridor with the boxes of `BOX_POSITIONS`."""
    views = []
    for index in range(FRAME_COUNT):
        for date, kind in enumerate(("removed", "added")):
            rgb = render_corridor(pose := get_true_pose(date, index), 1024)
            for name in ("unchanged", kind):
                rgb = draw_box(rgb, pose, np.array(BOX_POSITIONS[name]), 0.9)
            views.append(build_view(index, date, pose, rgb))
    return views


def add_changes(changes, views, **options):
    poses = get_exact_poses(views)
    return add_volume_changes(changes, views, list(plan_tiles(views, poses, {0})), poses, **options)


def test_boxes_without_any_region_are_found_and_an_unchanged_box_is_not(corridor_views):
    changes = add_changes([], corridor_views)
    assert sorted(change.kind for change in changes) == ["added", "removed"]
    for change in changes:
        assert math.dist(change.cylinder[:2], BOX_POSITIONS[change.kind][:2]) < 0.5
        assert change.anchor[0].date == (change.kind == "added") and not change.is_transient


def test_an_object_that_both_sources_find_is_one_change_and_can_be_ignored(corridor_views):
    changes = find_changes(build_views([[BOX_POSITIONS["added"][:2]]] * FRAME_COUNT))
    assert len(changes) == 1 and len(add_changes(changes, corridor_views)) == 2
    assert not add_changes([], corridor_views, ignored_classes=("furniture",))


@pytest.fixture
def detected_object(monkeypatch):
    """Replace the network with one added object of 1 m at (6, 8)."""
    item = VolumeObject(Cylinder._make(map(np.asarray, (6, 8, 0, 1, 0.5))), 0.9, (0, 1))
    monkeypatch.setattr(f"{add_volume_changes.__module__}.detect_objects", lambda *_: [item])


def test_debris_keeps_its_class_when_furniture_is_ignored(detected_object):
    views = build_views([[(6, 8)]] * FRAME_COUNT, "debris")
    [change] = add_volume_changes(find_changes(views), views, [], {}, ("furniture",))
    assert change.classes[1] == "debris" and change.anchor[1].region_index == -1


@pytest.mark.parametrize(("contact_row", "expected_count"), [(124, 0), (92, 1)])
def test_an_object_behind_a_van_is_unknown(detected_object, contact_row, expected_count):
    classes = np.full((180, 360), ALL_CLASSES.index("ground"), np.uint8)
    classes[80:contact_row] = ALL_CLASSES.index("vehicle")
    views = build_views([[]] * FRAME_COUNT, earlier_classes=classes)
    assert len(add_volume_changes([], views, [], {})) == expected_count


def test_bundle_adjustment_corrects_poses_and_omits_a_frame_without_matches(corridor_views):
    rng, views = np.random.default_rng(0), corridor_views[:6]
    estimates = [
        replace(
            view.estimate,
            pose=Pose.from_angles(
                view.estimate.pose.position + rng.normal(0, 0.04, 3),
                view.estimate.pose.heading_deg + rng.normal(0, 0.3),
            ),
        )
        for view in views
    ]
    keypoints = [detect_keypoints(view.rgb, Camera(), None) for view in views[:-1]] + [None]
    edges = {
        (first, second): estimate_relative_pose(keypoints[first], keypoints[second])
        for second in range(5)
        for first in range(max(0, second - 2), second)
    }
    poses = adjust_poses(estimates, [view.date for view in views], keypoints, edges)
    assert sorted(poses) == [0, 1, 2, 3, 4] and poses[2].cross_date_count > 25
    for index in range(1, 5):
        expected = views[0].estimate.pose.rotation.T @ views[index].estimate.pose.rotation
        actual = poses[0].pose.rotation.T @ poses[index].pose.rotation
        assert actual == pytest.approx(expected, abs=0.002)
    assert adjust_poses(estimates, [view.date for view in views], keypoints, {}) == {}


def build_route_views(points):
    rgb = np.zeros((4, 8, 3), np.uint8)
    return [
        build_view(index, date, Pose.from_angles((x + date, y + date, CAMERA_HEIGHT_M)), rgb)
        for index, (x, y) in enumerate(points)
        for date in range(2)
    ]


def test_tiles_cover_both_sides_of_a_route_around_a_corner():
    views = build_route_views(
        [(0, y) for y in range(0, 40, 5)] + [(x, 40) for x in range(0, 45, 5)]
    )
    tiles = list(plan_tiles(views, get_exact_poses(views), set(range(len(views)))))
    beside = [(side, y) for side in (-9, 9) for y in range(0, 41, 4)]
    for x, y in beside + [(y, 40 + side) for side, y in beside]:
        assert any(tile.contains_point(np.array([x, y, 1.0])) for tile in tiles)
    assert not any(tile.contains_point(np.array([20, 20, 1.0])) for tile in tiles)


def test_there_are_no_tiles_without_matches_between_the_dates_or_enough_panoramas():
    views = build_route_views([(0, y) for y in range(0, 20, 5)])
    assert len(list(plan_tiles(views, get_exact_poses(views), {0}))) == 2
    assert not list(plan_tiles(views, get_exact_poses(views, cross_date_count=0), {0}))
    assert not list(plan_tiles(views[:4], get_exact_poses(views), {0}))
    assert not list(plan_tiles(views, {}, {0}))
    pinhole_views = [replace(view, camera=Camera.from_perspective((4, 8))) for view in views]
    assert not list(plan_tiles(pinhole_views, get_exact_poses(views), {0}))


@pytest.mark.parametrize("frame_count", [3, 9])
def test_each_voxel_is_sampled_from_its_nearest_frames(frame_count):
    bands = [
        Band(np.array([0, 5.0 * i, 2]), np.full((188, 1025, 4), (i, 0, 0, STATIC), np.uint8), None)
        for i in np.random.default_rng(0).permutation(frame_count)
    ]
    grid = Grid(np.array([8.0, 0, 0]), np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0.1]]), (40, 1))
    samples = sample_bands(bands, grid)[..., LEVEL_COUNT // 2]
    for y in (1, 14, 21, 39):
        expected = abs(5 * np.arange(frame_count) - y - 0.5).argsort()[:VIEW_COUNT]
        assert set(samples[samples[:, 3, y] != INVALID, 0, y]) == set(expected)
