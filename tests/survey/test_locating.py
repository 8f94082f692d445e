"""Located changes on drives along a textured corridor, where the true positions are known."""

import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from panochange.geometry.camera import Camera
from panochange.geometry.geodesy import convert_to_local
from panochange.geometry.pose import Pose
from panochange.labels import ALL_CLASSES
from panochange.results.located_changes import LocatedChange, read_located_changes
from panochange.results.regions import Region
from panochange.survey.locating.pose_graph import PoseEstimate, PosePrior, refine_poses
from panochange.survey.locating.relative_poses import detect_keypoints, estimate_relative_pose
from panochange.survey.locating.run import drop_duplicates, reuse_ids
from panochange.survey.locating.verification import find_changes
from panochange.survey.locating.views import Detection, View

from ..helpers.drives import HOME, draw_box, offset_position, read_directory, save_frame

CAMERA_HEIGHT_M = 2.2
BOX_POSITION = np.array([6.0, 9.0, 0.0])
SURVEY = (
    *("survey", "before", "after", "--by-name", "--camera", "sphere"),
    *("--method", f"{__name__}:detect_box", "--no-align"),
)


def detect_box(rgb0, rgb1):
    """Score the box's color, at either date. The corridor is gray."""
    return np.maximum(*(rgb[..., 0].astype(np.float32) - rgb[..., 2] for rgb in (rgb0, rgb1))) / 80


def render_corridor(pose, width=512):
    """Return the panorama between two walls 20 m apart, with a random texture everywhere."""
    texture = cv2.resize(np.random.default_rng(0).integers(30, 220, (96, 96), np.uint8), (768, 768))
    rays = pose.rotate_to_world(Camera().compute_rays((width // 2, width))) + 1e-9
    wall_ranges_m = (np.copysign(10, rays[..., 0]) - pose.position[0]) / rays[..., 0]
    ground_ranges_m = np.where(rays[..., 2] < 0, -pose.position[2] / rays[..., 2], np.inf)
    points = pose.position + rays * np.minimum(wall_ranges_m, ground_ranges_m)[..., None]
    u, v = np.float32([points[..., 1], points[..., 0] * 2 + points[..., 2]]) * 10 % 768
    return np.dstack([cv2.remap(texture, u, v, cv2.INTER_LINEAR)] * 3)


def get_true_pose(date, index):
    position = (1.5 - 3 * date, 4 * index + 2 * date, CAMERA_HEIGHT_M)
    return Pose.from_angles(position, heading_deg=20 + 170 * date + 3 * index)


def write_corridor_drives(frame_count=5, has_positions=True, has_headings=True):
    """Write two drives with noisy GPS tags, of which only the later has a box."""
    rng = np.random.default_rng(1)
    for date, drive in enumerate(("before", "after")):
        errors_m = rng.normal(0, 1, (frame_count, 2))
        for index, error_m in enumerate(errors_m - errors_m.mean(axis=0)):
            pose = get_true_pose(date, index)
            rgb = render_corridor(pose)
            save_frame(
                f"{drive}/{index}.jpg",
                draw_box(rgb, pose, BOX_POSITION, 1.2) if date else rgb,
                offset_position(*pose.position[:2] + error_m) if has_positions else None,
                (pose.heading_deg + rng.normal(0, 2)) % 360 if has_headings else None,
            )


def measure_error_m(change):
    [position] = convert_to_local(np.array([[change.longitude, change.latitude]]), HOME)
    return np.linalg.norm(position - BOX_POSITION[:2])


@pytest.mark.parametrize("has_headings", [True, False])
def test_a_box_in_several_frames_is_one_located_change(run_cli, has_headings):
    write_corridor_drives(has_headings=has_headings)
    assert "1 located changes" in run_cli(*SURVEY, "--out", "out").stdout
    [change] = read_located_changes("out")
    assert measure_error_m(change) < change.position_error_m < 1.5
    assert (change.width_m, change.height_m) == pytest.approx((1.5, 1.4), abs=0.4)
    assert change.observation_count >= 3 and not change.transient
    before, after = (
        np.array(Image.open(Path("out", name))) for name in (change.crop_before, change.crop_after)
    )
    assert detect_box(before, before).max() < 0.5 < detect_box(after, after)[96, 96]


def test_drives_without_positions_give_a_frame_reference_and_no_geometry(run_cli):
    write_corridor_drives(has_positions=False, has_headings=False)
    run_cli(*SURVEY, "--out", "out")
    [feature] = json.loads(Path("out/located_changes.geojson").read_text())["features"]
    assert feature["geometry"] is None and feature["properties"]["position_error_m"] is None
    assert feature["properties"]["frame_after"] == "2.jpg"


def test_segments_give_the_same_change_and_are_cached(run_cli, monkeypatch):
    write_corridor_drives()
    run_cli(*SURVEY, "--out", "one")
    monkeypatch.setattr("panochange.survey.locating.run._MAX_CORE_PAIR_COUNT", 2)
    run_cli(*SURVEY, "--out", "several")
    assert len(list(Path("several/segments").iterdir())) > 1
    assert read_located_changes("several") == read_located_changes("one")
    expected_files = read_directory("several")
    monkeypatch.delattr("panochange.survey.locating.run.locate_segment_changes")
    run_cli(*SURVEY, "--out", "several")
    assert read_directory("several") == expected_files


def test_poses_are_refined_from_the_images_and_fall_back_to_the_given_ones():
    rng, poses = np.random.default_rng(0), [get_true_pose(i % 2, i // 2) for i in range(9)]
    priors = [
        PosePrior(
            Pose.from_angles(
                pose.position + rng.normal(0, 1.5, 3), pose.heading_deg + rng.normal(0, 3)
            ),
            date=index % 2,
            has_position=True,
            has_heading=True,
        )
        for index, pose in enumerate(poses)
    ]
    images = [*map(render_corridor, poses[:-1]), np.zeros((256, 512, 3), np.uint8)]
    keypoints = [detect_keypoints(rgb, Camera(), None) for rgb in images]
    edges = {
        (first, second): estimate_relative_pose(keypoints[first], keypoints[second])
        for second in range(len(poses))
        for first in range(max(0, second - 2), second)
    }
    *refined, blank = refine_poses(priors, edges)
    for index in range(1, len(refined)):
        expected = poses[index - 1].transform_to_camera(poses[index].position)
        estimated = refined[index - 1].pose.transform_to_camera(refined[index].pose.position)
        assert estimated == pytest.approx(expected, abs=0.5)
    assert not blank.is_refined and blank.position_sigma_m > refined[0].position_sigma_m
    assert blank.pose.position[:2] == pytest.approx(priors[-1].pose.position[:2], abs=1.5)


def test_frames_of_a_stop_have_a_rotation_and_no_baseline():
    poses = [Pose.from_angles((0, 0, CAMERA_HEIGHT_M), heading_deg) for heading_deg in (0, 40)]
    keypoints = [detect_keypoints(render_corridor(pose), Camera(), None) for pose in poses]
    relative_pose = estimate_relative_pose(*keypoints)
    assert not relative_pose.direction.any()
    assert relative_pose.rotation == pytest.approx(poses[1].rotation, abs=0.005)


def build_views(objects_by_frame, class_name="furniture", earlier_classes=None):
    """Return exact views of 1 m objects that the later frames show at the given (x, y)."""
    views = []
    for index, positions in enumerate(objects_by_frame):
        for date in range(2):
            pose, detections = get_true_pose(date, index), []
            for x, y in positions if date else ():
                side = np.cross((x, y, 0) - pose.position, (0, 0, 1))
                side *= 0.5 / np.linalg.norm(side)
                corners = [(x, y, z) + sign * side for z in (0, 1) for sign in (-1, 1)]
                rays = pose.transform_to_camera(np.array(corners))
                rays /= np.linalg.norm(rays, axis=1, keepdims=True)
                region = Region((), 1, 0, 0, 0, 0, 0.9, "added", "ground", class_name)
                detections.append(
                    Detection(len(detections), region, class_name, rays, (0, 0, 1, 1))
                )
            estimate = PoseEstimate(pose, CAMERA_HEIGHT_M, 0.1, 0.007, 0.5, True, True)
            classes = None if date else earlier_classes
            views.append(View(index, len(views), date, Camera(), estimate, classes, detections))
    return views


def test_two_objects_are_triangulated_and_their_ghost_intersections_are_not():
    changes = find_changes(build_views([[(6, 8), (6, 11)]] * 5))
    positions = sorted((change.cylinder.y, change.cylinder.x) for change in changes)
    assert np.array(positions) == pytest.approx(np.array([(8, 6), (11, 6)]), abs=0.05)
    assert {(change.kind, change.classes) for change in changes} == {
        ("added", ("ground", "furniture"))
    }


def test_a_single_pair_gives_a_ground_plane_position_with_a_larger_error():
    [single], [triangulated] = (find_changes(build_views([[(6, 8)]] * count)) for count in (1, 5))
    assert (single.cylinder.x, single.cylinder.y) == pytest.approx((6, 8), abs=0.5)
    assert single.tracks[0].position_sigma_m > 3 * triangulated.tracks[0].position_sigma_m


def test_a_detection_that_the_other_frames_contradict_is_no_lasting_change():
    changes = find_changes(build_views([[], [], [(6, 8)], [], []]))
    assert not [change for change in changes if not change.is_transient]


def test_an_object_that_moves_during_a_drive_is_transient():
    changes = find_changes(build_views([[(5, 3)], [(5, 11)], [(-7, 8)], [(7, 9)], [(4, 22)]]))
    assert changes and all(change.is_transient for change in changes)


def test_an_object_that_the_earlier_frames_also_show_is_no_change():
    views = build_views([[BOX_POSITION[:2]]] * 5)
    for box_dates, expected_count in (((1,), 1), ((0, 1), 0)):
        rendered_views = []
        for view in views:
            rgb = render_corridor(pose := view.estimate.pose)
            rgb = draw_box(rgb, pose, BOX_POSITION, 1.2) if view.date in box_dates else rgb
            rendered_views.append(replace(view, rgb=rgb))
        assert len(find_changes(rendered_views)) == expected_count


def test_a_parked_vehicle_is_transient():
    [change] = find_changes(build_views([[(6, 8)]] * 5, "vehicle"))
    assert change.is_transient


@pytest.mark.parametrize(("contact_row", "expected_count"), [(124, 0), (92, 1)])
def test_a_position_behind_a_van_is_unknown_and_one_in_front_is_not(contact_row, expected_count):
    classes = np.full((180, 360), ALL_CLASSES.index("ground"), np.uint8)  # one degree per cell
    classes[80:contact_row] = ALL_CLASSES.index("vehicle")
    changes = find_changes(build_views([[(6, 8)]] * 5, earlier_classes=classes))
    assert len(changes) == expected_count


def test_a_contradicted_detection_of_an_immobile_class_is_not_transient():
    assert not find_changes(build_views([[], [], [(6, 8)], [], []], "building"))


def build_record(change_id, east_m, kind="added"):
    longitude, latitude = offset_position(east_m)
    return LocatedChange(id=change_id, kind=kind, longitude=longitude, latitude=latitude)


def test_a_change_that_two_segments_report_at_one_position_is_listed_once():
    first = [build_record("a", 0), build_record("b", 1)]
    second = [build_record("c", 0.2), build_record("d", 0.2, "removed"), build_record("e", 5)]
    assert [change.id for change in drop_duplicates([first, second])] == ["a", "b", "d", "e"]


def test_a_change_with_a_new_id_takes_the_previous_id_at_its_position():
    previous = [build_record("a", 0), build_record("b", 10), build_record("c", 20)]
    changes = [build_record(*values) for values in (("x", 1), ("y", 0.1), ("b", 19.5), ("z", 10))]
    assert [change.id for change in reuse_ids(changes, previous)] == ["x", "a", "b", "z"]
