"""The ground truth of simulated drives."""

import csv

import numpy as np
import pytest
from PIL import Image
from pyproj import Geod

from panochange.datasets.drives import read_gps_bias_deg, read_true_changes
from panochange.evaluation.located_changes import is_required
from panochange.geometry.camera import Camera
from panochange.geometry.pose import build_rotation_matrix
from panochange.simulation import drive
from panochange.simulation.assets.meshes import build_box
from panochange.simulation.street import SceneObject
from panochange.simulation.true_changes import list_true_changes

GEOD = Geod(ellps="WGS84")


def test_size_distance_and_visibility_of_known_objects():
    def build_model(size, x, y, z=0):
        return build_box(size, (x, y, z), (200, 0, 0))

    def create_object(name, x, y, models, label=None):
        position = np.array([x, y, 0.0])
        return SceneObject(models, True, label, None, name, ("furniture",) * 2, position)

    pole = build_model((0.1, 0.1, 3), -6, 5)
    plate = build_model((0.05, 0.4, 0.3), -5.8, 5, 2)
    objects = [
        create_object("box", -6, 0, ([], build_model((0.6, 1.2, 1), -6, 0))),
        create_object("plate", -6, 5, (pole, pole + plate), "change"),
        create_object("occluded", 8, 5, (build_model((1, 1, 1), 8, 5), [])),
        create_object("beyond", -6, 18, (build_model((1, 1, 1), -6, 18), [])),
        SceneObject(([], build_model((1, 20, 4), 5, 5))),
    ]
    positions = np.array([[(x, y, 2.4) for y in (0, 5, 10)] for x in (1.5, -1.5)])
    get_block = {-1: [], 0: objects, 1: []}.get
    box, plate, occluded, beyond = changes = list(list_true_changes(get_block, 0, positions, tuple))
    assert (box.kind, box.class_before, box.class_after) == ("added", None, "furniture")
    assert (box.width_m, box.height_m, box.route_distance_m) == pytest.approx((1.2, 1, 7.5))
    assert (plate.width_m, plate.height_m) == pytest.approx((0.4, 0.3), abs=0.03)
    assert (occluded.visible_frames_before, occluded.visible_frames_after) == (3, 0)
    assert (beyond.kind, beyond.passed) == ("removed", False)
    assert list(map(is_required, changes)) == [True, False, False, False]


def test_default_drive_has_offset_frames_and_truth_that_matches_its_masks(tmp_path, monkeypatch):
    monkeypatch.setattr(drive, "VISIBLE_BLOCKS", 1)
    drive.simulate_drive(tmp_path, 3, seed=3, width=256)
    rows = list(csv.DictReader((tmp_path / "true_poses.csv").read_text().splitlines()))
    positions = [(float(row["longitude"]), float(row["latitude"])) for row in rows]
    course_deg, _, length_m = GEOD.inv(*positions[0], *positions[2])
    assert length_m == pytest.approx(10, abs=1)
    bearing_deg, _, distance_m = GEOD.inv(*positions[0], *positions[3])
    right_m, ahead_m, _ = build_rotation_matrix(bearing_deg - course_deg)[:, 1] * distance_m
    assert -4.5 < right_m < -2.7
    assert 0.7 < ahead_m < 4.3
    assert 0 < np.linalg.norm(read_gps_bias_deg(tmp_path)) < 1e-4

    mask = np.asarray(Image.open(tmp_path / "truth/PANO_0002.png")) > 0
    required = [c for c in read_true_changes(tmp_path) if is_required(c) and c.width_m > 0.5]
    assert len(required) >= 3
    for change in required:
        bearing_deg, _, distance_m = GEOD.inv(*positions[1], change.longitude, change.latitude)
        direction = build_rotation_matrix(bearing_deg - float(rows[1]["heading_deg"]))[:, 1]
        center = direction * distance_m + (0, 0, change.height_m / 2 - drive.CAMERA_HEIGHT_M)
        x, y = map(int, Camera().project(center, mask.shape))
        assert mask[y - 2 : y + 3, x - 1 : x + 2].any(), change
