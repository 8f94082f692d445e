"""Excluded points, the tile index, partitions and labeled output."""

import logging
import pickle

import laspy
import numpy as np
import pytest

from panochange import PanochangeError, compare_clouds, read_cloud
from panochange.clouds.io import errors, las
from panochange.clouds.io.partition import partition_cloud
from panochange.clouds.io.tile_index import open_tile_index
from panochange.clouds.io.writing import write_labeled_cloud
from panochange.clouds.labeling import PointLabels
from panochange.labels import PointLabel

from ...helpers.scans import KIOSK, UTM_OFFSET, YARD, sample_boxes, write_las, write_ply

RNG = np.random.default_rng(0)
XYZ = (UTM_OFFSET + RNG.uniform(0, (100, 40, 5), (3000, 3))).round(3)
XYZ = XYZ[XYZ[:, 0].argsort()]
RGB = RNG.integers(1, 256, (3000, 3)).astype(np.uint8)
IS_NOISE = RNG.random(3000) < 0.1
BOUNDS = UTM_OFFSET[:2] + np.array([(20.0005, 5.0005), (45.0005, 30.0005)])
EXPECTED_INDICES = np.flatnonzero(
    ((XYZ[:, :2] > BOUNDS[0]) & (XYZ[:, :2] < BOUNDS[1])).all(axis=1) & ~IS_NOISE
)


@pytest.fixture
def tile_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(las, "CHUNK_POINT_COUNT", 400)
    for name, rows in zip("abc", np.split(np.arange(3000), 3), strict=True):
        path, classes = tmp_path / f"tiles/{name}.laz", np.uint8(7) * IS_NOISE[rows]
        write_las(path, XYZ[rows], RGB[rows] * np.uint16(256), classification=classes)
    return tmp_path / "tiles"


@pytest.mark.parametrize("point_format", [2, 7])
@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [("withheld", 1, "withheld"), ("classification", 7, "noise"), ("classification", 18, "noise")],
)
def test_flagged_points_are_excluded_and_counted(
    tmp_path, caplog, point_format, field, value, reason
):
    yard, kiosk = sample_boxes(YARD, per_m2=10).xyz, sample_boxes([KIOSK], per_m2=20).xyz
    flags = {field: np.repeat(np.uint8([value, 0]), [len(kiosk), len(yard)])}
    path = write_las(
        tmp_path / "a.laz", np.vstack([kiosk, yard]), None, None, point_format, **flags
    )
    with caplog.at_level(logging.INFO, "panochange"):
        cloud = read_cloud(path)
    assert cloud.excluded_counts == {reason: len(kiosk)} and f"{len(kiosk)} {reason}" in caplog.text
    result = compare_clouds(write_las(tmp_path / "b.laz", yard), cloud)
    assert not result.t1.changed.any()
    labels = laspy.read(write_labeled_cloud(cloud, result.t1, tmp_path / "out")).change_label
    assert (labels[: len(kiosk)] == PointLabel.NOT_COMPARED).all()
    np.testing.assert_array_equal(labels[len(kiosk) :], result.t1.label)


def test_file_with_only_withheld_points_is_rejected(tmp_path):
    with pytest.raises(PanochangeError, match=r"no points.*withheld"):
        read_cloud(write_las(tmp_path / "a.laz", XYZ, withheld=np.ones(3000, bool)))


def test_read_bounds_opens_only_intersecting_tiles(tile_directory):
    index = open_tile_index(tile_directory)
    (tile_directory / "c.laz").unlink()
    assert max(map(len, index.iterate_chunks(BOUNDS))) <= 400
    cloud = index.read_bounds(BOUNDS)
    np.testing.assert_array_equal(cloud.source_index, EXPECTED_INDICES)
    np.testing.assert_allclose(cloud.xyz, XYZ[EXPECTED_INDICES], rtol=0, atol=1e-6)
    assert not len(index.read_bounds(BOUNDS + 1000))


@pytest.mark.parametrize("is_ply", [False, True])
def test_partition_returns_the_points_of_any_region(tile_directory, tmp_path, is_ply):
    columns = [*np.where(IS_NOISE, np.nan, XYZ.T), *RGB.T]
    ply = dict(zip(("x", "y", "z", "red", "green", "blue"), columns, strict=True))
    index = open_tile_index(write_ply(tmp_path / "a.ply", **ply) if is_ply else tile_directory)
    partition = pickle.loads(pickle.dumps(partition_cloud(index, tmp_path / "cells", 10)))
    assert sum(partition.cell_counts.values()) == (~IS_NOISE).sum()
    cloud = partition.read_bounds(BOUNDS)
    np.testing.assert_array_equal(np.sort(cloud.source_index), EXPECTED_INDICES)
    np.testing.assert_allclose(cloud.xyz, XYZ[cloud.source_index], rtol=0, atol=1e-5)
    np.testing.assert_array_equal(cloud.rgb, RGB[cloud.source_index])
    assert not len(partition.read_bounds(BOUNDS + 1000))


def test_partition_is_reused_only_if_complete_and_current(tile_directory, tmp_path):
    def count_points():
        partition = partition_cloud(open_tile_index(tile_directory), tmp_path / "cells")
        return len(partition.read_bounds([UTM_OFFSET - 1, UTM_OFFSET + 200]))

    count = count_points()
    cell_path = next((tmp_path / "cells").glob("*.cell"))
    modification_time = cell_path.stat().st_mtime_ns
    assert count_points() == count and cell_path.stat().st_mtime_ns == modification_time
    cell_path.write_bytes(b"")
    assert count_points() == count
    (tile_directory / "c.laz").unlink()
    assert count_points() == (~IS_NOISE[:2000]).sum()


def test_index_is_written_with_one_label_per_record(tile_directory, tmp_path):
    labels = PointLabels(np.arange(3000, dtype=np.float32), np.uint8(np.arange(3000) % 5))
    directory = write_labeled_cloud(open_tile_index(tile_directory), labels, tmp_path / "out")
    np.testing.assert_array_equal(laspy.read(directory / "b.laz").change_score, range(1000, 2000))


def test_extra_bytes_descriptors_are_correct(tmp_path):
    source = laspy.read(write_las(tmp_path / "a.laz", XYZ))
    source.add_extra_dim(laspy.ExtraBytesParams("deviation", "i2", no_data=[-999]))
    source.write(tmp_path / "a.laz")
    labels = PointLabels(np.float32(np.arange(3000) % 7 + 0.5), np.uint8(np.arange(3000) % 5))
    output_path = write_labeled_cloud(read_cloud(tmp_path / "a.laz"), labels, tmp_path / "out")
    (expected,), (deviation, score, label) = (
        las.read_header(path).vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs
        for path in (tmp_path / "a.laz", output_path)
    )
    assert deviation.no_data == [-999] and bytes(deviation) == bytes(expected)
    assert [*score.min, *score.max, *label.min, *label.max] == [0.5, 6.5, 0, 4]


def test_trajectories_beside_tiles_are_joined(tile_directory):
    for x, name in enumerate("ab"):
        (tile_directory / f"{name}.trajectory.csv").write_text(f"x,y,z\n{x},2,3\n")
    assert open_tile_index(tile_directory).trajectory.tolist() == [[0, 2, 3], [1, 2, 3]]


def test_ply_above_the_point_limit_is_rejected_from_its_header(tmp_path):
    path = write_ply(tmp_path / "a.ply", x=XYZ[:, 0], y=XYZ[:, 1], z=XYZ[:, 2])
    path.write_bytes(path.read_bytes().replace(b"vertex 3000", b"vertex 201000000"))
    with pytest.raises(PanochangeError, match=f"201,000,000.*{errors.MAX_LOADED_POINTS:,}"):
        read_cloud(path)


def test_point_limit_applies_to_text_and_not_to_streaming(tile_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(errors, "MAX_LOADED_POINTS", 100)
    np.savetxt(tmp_path / "a.xyz", XYZ)
    for path in (tmp_path / "a.xyz", tile_directory):
        with pytest.raises(PanochangeError, match="3,000 points, and the limit is 100"):
            read_cloud(path)
    assert len(open_tile_index(tile_directory).read_bounds(BOUNDS)) > 100
