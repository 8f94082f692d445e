import json

import laspy
import numpy as np
import pytest

from panochange import ChangeMap, read_cloud
from panochange.labels import PointLabel

from ..helpers.scans import (
    KIOSK,
    UTM_OFFSET,
    YARD,
    sample_boxes,
    write_las,
    write_ply,
)


@pytest.mark.parametrize(("point_format", "crs"), [(3, "EPSG:28992"), (7, "EPSG:7415")])
def test_detect_writes_laz_with_source_attributes_and_crs(run_cli, tmp_path, point_format, crs):
    for name, cloud in (("a.las", sample_boxes(YARD)), ("b.laz", sample_boxes([*YARD, KIOSK], 1))):
        attributes = {"gps_time": cloud.xyz[:, 0], "echo": np.arange(len(cloud), dtype=np.uint16)}
        write_las(
            tmp_path / name, cloud.xyz + UTM_OFFSET, cloud.rgb, crs, point_format, **attributes
        )
    assert "added at 500000.1" in run_cli("detect", "a.las", "b.laz", "--width", 256).stdout
    assert ChangeMap.load("a-change").mask.shape == (128, 256)
    source, written = laspy.read("b.laz"), laspy.read("a-change/t1-labelled.laz")
    for name in source.point_format.dimension_names:
        np.testing.assert_array_equal(written[name], source[name])
    np.testing.assert_array_equal(written.xyz, source.xyz)
    assert written.header.parse_crs() == source.header.parse_crs()
    added = written.change_label == PointLabel.ADDED
    assert added.any() and KIOSK.contains(written.xyz[added] - UTM_OFFSET, 0.1).all()
    assert (written.change_score[added] > 0.1).all()


def test_detect_writes_ply_in_full_precision(run_cli, tmp_path):
    xyz = sample_boxes(YARD, per_m2=10).xyz + UTM_OFFSET
    write_ply(tmp_path / "a.ply", x=xyz[:, 0], y=xyz[:, 1], z=xyz[:, 2], echo=xyz[:, 0] % 1)
    run_cli("detect", "a.ply", "a.ply", "--width", 64, "--out", "one")
    run_cli("detect", "one/t0-labelled.ply", "a.ply", "--width", 64, "--no-align", "--out", "two")
    written = read_cloud("two/t0-labelled.ply")
    np.testing.assert_array_equal(written.xyz, xyz)
    assert list(written.fields) == ["echo", "scalar_change_score", "scalar_change_label"]


def test_detect_reads_only_overlapping_tiles(run_cli, tmp_path):
    xyz = sample_boxes(YARD, per_m2=10).xyz
    write_las(tmp_path / "a.laz", xyz)
    for name, part in (("west", xyz[xyz[:, 0] < 0]), ("east", xyz[xyz[:, 0] >= 0])):
        write_las(tmp_path / f"tiles/{name}.LAZ", part)
    far = write_las(tmp_path / "tiles/far.laz", xyz + 900)
    far.write_bytes(far.read_bytes()[:-2000])
    run_cli("detect", "a.laz", "tiles", "--width", 64, "--device", "cpu")
    assert {p.stem for p in (tmp_path / "a-change/t1-labelled").iterdir()} == {"east", "west"}
    assert json.loads((tmp_path / "a-change/result.json").read_text())["changed_share"] == 0


def test_full_disk_raises_error_and_leaves_no_output(run_cli_expecting_error, tmp_path):
    resource = pytest.importorskip("resource")
    write_las(tmp_path / "a.laz", sample_boxes(YARD).xyz)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        message = run_cli_expecting_error("detect", "a.laz", "a.laz", "--width", 64)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot be written" in message
    assert [path.name for path in tmp_path.iterdir()] == ["a.laz"]


def test_detect_rejects_different_reference_systems(run_cli_expecting_error, tmp_path):
    xyz = sample_boxes(YARD, per_m2=2).xyz + UTM_OFFSET
    for zone in (31, 32):
        write_las(tmp_path / f"{zone}.laz", xyz, crs=f"EPSG:326{zone}")
    assert "different reference systems" in run_cli_expecting_error("detect", "31.laz", "32.laz")
    assert len(list(tmp_path.iterdir())) == 2


def test_detect_summary_and_viewpoint_cover_second_street(run_cli, tmp_path):
    for name, boxes, seed in (("a.laz", YARD, 0), ("b.laz", [*YARD, KIOSK], 1)):
        second_street = sample_boxes(boxes, seed + 2, per_m2=60).xyz + np.array([150, 0, 0])
        write_las(tmp_path / name, np.vstack([sample_boxes(YARD, seed).xyz, second_street]))
    lines = run_cli("detect", "a.laz", "b.laz", "--width", 256).stdout.splitlines()
    assert "in 1 object;" in lines[0] and not lines[0].startswith("0.0%")
    change = ChangeMap.load("a-change")
    [kiosk] = change.details["changes"]
    assert (kiosk["kind"], kiosk["transient"]) == ("added", False)
    measured = [kiosk[key] for key in ("x", "y", "z", "width_m", "height_m")]
    np.testing.assert_allclose(measured, [150, 4.5, 0, 2, 2.5], atol=0.1)
    assert (change.regions[0].kind, change.regions[0].after) == ("added", kiosk["class_after"])


def test_detect_overwrite_deletes_labeled_clouds_of_other_formats(run_cli, tmp_path):
    xyz = sample_boxes(YARD, per_m2=10).xyz
    write_las(tmp_path / "a.laz", xyz)
    write_las(tmp_path / "tiles/only.las", xyz)
    write_ply(tmp_path / "a.ply", x=xyz[:, 0], y=xyz[:, 1], z=xyz[:, 2])
    run_cli("detect", "a.laz", "tiles", "--width", 64, "--out", "out")
    run_cli("detect", "a.ply", "a.ply", "--width", 64, "--out", "out", "--overwrite")
    paths = (tmp_path / "out").rglob("*")
    names = {path.name for path in paths if path.suffix in (".laz", ".ply")}
    assert names == {"t0-labelled.ply", "t1-labelled.ply"}


def test_detect_offset_error_names_options_that_resolve_it(
    run_cli, run_cli_expecting_error, tmp_path
):
    write_las(tmp_path / "a.laz", sample_boxes(YARD, per_m2=30).xyz)
    write_las(tmp_path / "b.laz", sample_boxes(YARD, 1, per_m2=30).xyz + np.array([0, 0, 40]))
    message = run_cli_expecting_error("detect", "a.laz", "b.laz")
    assert "--offset 0.00 0.00 -40.00" in message and "--no-align" in message
    result = run_cli("detect", "a.laz", "b.laz", "--width", 64, "--offset", 0, 0, -40)
    assert result.stdout.startswith("0.0% changed, in 0 objects")
