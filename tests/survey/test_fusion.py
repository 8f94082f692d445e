"""Surveys of photos and scans of one yard, whose boxes are ray traced exactly."""

import numpy as np
import pytest
from PIL import Image

from panochange import Camera
from panochange.geometry.pose import Pose
from panochange.results.located_changes import read_located_changes
from panochange.survey.fusion import run as fusion

from ..helpers.scans import KIOSK, UTM_OFFSET, YARD, Box, intersect_boxes, scan_boxes, write_las

CRS = "EPSG:32633"
POSTER = Box((7.98, -2, 1), (8, 1, 3), (130, 130, 130))
CRATE = Box((-4, 1, 0), (-3, 2, 1), (90, 90, 90))  # has the color of the ground
WEST_WALL = Box((-8, -8, 0), (-8, 8, 4), (90, 90, 90))
BEFORE = *YARD, WEST_WALL, POSTER, CRATE
AFTER = *YARD, WEST_WALL, POSTER._replace(rgb=(20, 220, 20)), KIOSK
ARGUMENTS = (
    *("survey", "t0.csv", "t1.csv", "--crs", CRS, "--out", "out", "--no-align"),
    *("--method", "tests.survey.test_fusion:compute_difference", "--camera", "sphere"),
)
SCANS = "--before-scans", "t0.laz", "--after-scans", "t1.laz"


def compute_difference(rgb0, rgb1):
    return np.abs(rgb0.astype(np.float32) - rgb1).max(axis=2) / 60


def write_epochs(directory, boxes_by_date, positions):
    """Write t0 and t1 as a colorless scan, and as one panorama with its table."""
    for date, (boxes, position) in enumerate(zip(boxes_by_date, positions, strict=True)):
        pose = Pose.from_angles(position, 30)
        rays = pose.rotate_to_world(Camera().compute_rays((256, 512)))
        range_m = intersect_boxes(boxes, pose.position, rays)
        rgb = np.uint8([box.rgb for box in boxes])[range_m.argmin(-1)]
        rgb[np.isinf(range_m.min(-1))] = 110, 110, 110
        Image.fromarray(rgb).save(directory / f"t{date}.png")
        row = ",".join(map(str, position + UTM_OFFSET))
        (directory / f"t{date}.csv").write_text(f"file,x,y,z,heading\nt{date}.png,{row},30\n")
        (directory / f"t{date}.trajectory.csv").write_text(f"x,y,z\n{row}\n")
        write_las(directory / f"t{date}.laz", scan_boxes(boxes, date, position).xyz + UTM_OFFSET)


def get_local_xy(change):
    return np.subtract(change.xyz, UTM_OFFSET)[:2]


def test_each_change_is_listed_once_with_its_source(run_cli, tmp_path, monkeypatch):
    write_epochs(tmp_path, (BEFORE, AFTER), [(0, 0, 2), (0, 0, 2)])
    run_cli(*ARGUMENTS)
    photo_ids = {change.id for change in read_located_changes("out")}
    run_cli(*ARGUMENTS, *SCANS)
    changes = read_located_changes("out")
    assert sorted((change.source, change.kind) for change in changes) == [
        ("both", "added"),
        ("photos", "changed"),
        ("scans", "removed"),
    ]
    kiosk, poster, crate = sorted(changes, key=lambda change: change.source)
    assert get_local_xy(kiosk) == pytest.approx((0, 4.2), abs=0.4)
    assert get_local_xy(poster) == pytest.approx((8, -0.5), abs=0.3)
    assert get_local_xy(crate) == pytest.approx((-3.5, 1.5), abs=0.3)
    assert (poster.width_m, poster.height_m) == pytest.approx((3, 2), abs=0.3)
    assert {kiosk.id, poster.id} == photo_ids
    assert (tmp_path / "out/t1-labelled.laz").exists()

    monkeypatch.setattr(fusion, "merge_changes", None)  # a resumed survey does not merge again
    run_cli(*ARGUMENTS, *SCANS)
    assert read_located_changes("out") == changes


def test_parallax_and_occlusion_are_not_changes(run_cli, tmp_path):
    pillar = Box((1, 3, 0), (2, 4, 3), (220, 30, 30))
    room = [box._replace(rgb=(110, 110, 110)) for box in (*YARD, WEST_WALL)]
    before, after = [*room, pillar, POSTER], [*room, pillar, AFTER[-2]]
    write_epochs(tmp_path, (before, after), [(0, 0, 2), (1.5, 0, 2)])
    run_cli(*ARGUMENTS)
    assert len(read_located_changes("out")) > 1
    run_cli(*ARGUMENTS, *SCANS)
    [poster] = read_located_changes("out")
    assert get_local_xy(poster) == pytest.approx((8, -0.5), abs=0.5)


def test_incomplete_arguments_are_rejected_before_any_work(run_cli_expecting_error, tmp_path):
    write_las(tmp_path / "t0.laz", np.eye(3))
    write_las(tmp_path / "t1.laz", np.eye(3))
    assert "--after-scans" in run_cli_expecting_error(*ARGUMENTS, *SCANS[:2])
    assert "--crs" in run_cli_expecting_error("survey", "a", "b", "--out", "out", *SCANS)
    assert not (tmp_path / "out").exists()
