"""Reference systems, units, and the checks of scale and orientation."""

import struct

import laspy
import numpy as np
import pytest
from pyproj import CRS

from panochange import PanochangeError, read_cloud
from panochange.clouds.cloud import CoordinateFrame
from panochange.clouds.io.reading import read_cloud_pair
from panochange.clouds.io.tile_index import open_tile_index

from ...helpers.scans import UTM_OFFSET, Box, sample_boxes, write_las, write_ply

XYZ = (UTM_OFFSET + np.random.default_rng(0).uniform(0, 20, (50, 3))).round(3)
US_FOOT_M = 1200 / 3937
MODEL_TYPE, PROJECTED_SYSTEM, LINEAR_UNIT = 1024, 3072, 3076
VERTICAL_SYSTEM, VERTICAL_UNIT = 4096, 4099
ROAD = Box((-30, -9, 0), (30, 9, 0))
FACADES = Box((-30, -9, 0), (30, -9, 15)), Box((-30, 9, 0), (30, 9, 12))
STREET = sample_boxes([ROAD, *FACADES], per_m2=2).xyz


def write_georeferenced_las(path, keys=None, wkt=None, has_wkt_bit=False):
    las = laspy.read(write_las(path, XYZ))
    if keys:
        entries = [(key, 0, 1, value) for key, value in sorted(({MODEL_TYPE: 1} | keys).items())]
        data = b"".join(struct.pack("<4H", *row) for row in [(1, 1, 0, len(entries)), *entries])
        las.vlrs.append(laspy.VLR("LASF_Projection", 34735, record_data=data))
    if wkt:
        las.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(CRS(wkt).to_wkt()))
    las.header.global_encoding.wkt = has_wkt_bit or not keys
    las.write(path)
    return path


def write_xyz_ply(path, xyz):
    return write_ply(path, **dict(zip("xyz", xyz.T, strict=True)))


@pytest.mark.parametrize(
    ("has_wkt_bit", "epsg", "unit_m"), [(True, 2991, 1), (False, 2992, 0.3048)]
)
def test_wkt_bit_selects_the_definition(tmp_path, has_wkt_bit, epsg, unit_m):
    keys = {PROJECTED_SYSTEM: 2992, LINEAR_UNIT: 9002}
    cloud = read_cloud(write_georeferenced_las(tmp_path / "a.las", keys, 2991, has_wkt_bit))
    assert cloud.frame.crs.to_epsg() == epsg
    np.testing.assert_allclose(cloud.xyz, XYZ * unit_m, rtol=0, atol=1e-6)


@pytest.mark.parametrize("navd88_code", [5703, 5103])
@pytest.mark.parametrize(
    "other",
    [
        {"keys": {PROJECTED_SYSTEM: 26910, VERTICAL_SYSTEM: 5030}},
        {"keys": {PROJECTED_SYSTEM: 26910, VERTICAL_SYSTEM: 5102}},
        {"wkt": CRS(26910).to_3d()},
    ],
)
def test_different_vertical_datums_are_rejected(tmp_path, navd88_code, other):
    keys = {PROJECTED_SYSTEM: 26910, VERTICAL_SYSTEM: navd88_code}
    path0 = write_georeferenced_las(tmp_path / "a.las", keys)
    with pytest.raises(PanochangeError, match=r"different vertical.*North American Vertical"):
        read_cloud_pair(path0, write_georeferenced_las(tmp_path / "b.las", **other))


@pytest.mark.parametrize(
    ("first", "second", "unit_m"),
    [
        (
            {"keys": {PROJECTED_SYSTEM: 2263, VERTICAL_SYSTEM: 5703, VERTICAL_UNIT: 9003}},
            {"wkt": "EPSG:2263+6360"},
            US_FOOT_M,
        ),
        ({"wkt": CRS(32610).to_3d()}, {"wkt": 32610}, 1),
        (
            {"wkt": CRS(32610).to_3d()},
            {"keys": {PROJECTED_SYSTEM: 32610, VERTICAL_SYSTEM: 5030}},
            1,
        ),
    ],
)
def test_equivalent_systems_are_accepted(tmp_path, first, second, unit_m):
    for cloud in read_cloud_pair(
        write_georeferenced_las(tmp_path / "a.las", **first),
        write_georeferenced_las(tmp_path / "b.las", **second),
    ):
        np.testing.assert_allclose(cloud.xyz, XYZ * unit_m, rtol=0, atol=1e-6)


def test_crs_parameter_applies_to_files_without_one(tmp_path):
    path = write_xyz_ply(tmp_path / "a.ply", XYZ)
    np.testing.assert_allclose(read_cloud(path, crs="EPSG:2992").xyz, XYZ * 0.3048)
    with pytest.raises(PanochangeError, match="different reference systems"):
        read_cloud(write_georeferenced_las(tmp_path / "b.las", wkt=32610), crs="EPSG:2992")
    with pytest.raises(PanochangeError, match="`crs` must be"):
        read_cloud(path, crs="UTM")


@pytest.mark.parametrize("length_m", [30, 5000, 50_000])
@pytest.mark.parametrize("height_m", [3, 20])
def test_degrees_are_rejected_at_any_length(tmp_path, length_m, height_m):
    unit_cube = np.random.default_rng(0).random((1000, 3))
    xyz = (4.89, 52.37, 0) + unit_cube * (length_m / 68_000, 2e-4, height_m)
    with pytest.raises(PanochangeError, match="in degrees"):
        read_cloud(write_xyz_ply(tmp_path / "a.ply", xyz))


@pytest.mark.parametrize("up", ["y", "-y", "x"])
@pytest.mark.parametrize("is_along_x", [True, False])
@pytest.mark.parametrize("write", [write_xyz_ply, write_las])
def test_wrong_up_axis_is_named(tmp_path, up, is_along_x, write):
    street = STREET if is_along_x else STREET[:, [1, 0, 2]]
    path = tmp_path / ("a.laz" if write is write_las else "a.ply")
    write(path, CoordinateFrame(up).to_file(street))
    with pytest.raises(PanochangeError, match=f"set `up` to {up},"):
        open_tile_index(path)
    np.testing.assert_allclose(read_cloud(path, up).xyz, street, atol=1e-3)
    assert read_cloud(path, "z").frame.up == "z"


def test_up_axis_of_a_small_scan_with_one_wall_follows_the_standing_objects(tmp_path):
    objects = [Box((x, 5 + x / 3, 0), (x + 0.8, 5.8 + x / 3, 1.2)) for x in (1, 5, 9)]
    boxes = [Box((0, 0, 0), (14, 12, 0)), Box((0, 0, 0), (14, 0, 8)), *objects]
    xyz = sample_boxes(boxes, per_m2=30).xyz
    assert len(read_cloud(write_xyz_ply(tmp_path / "z.ply", xyz))) == len(xyz)
    with pytest.raises(PanochangeError, match="set `up` to y,"):
        read_cloud(write_xyz_ply(tmp_path / "y.ply", xyz[:, [0, 2, 1]]))


@pytest.mark.parametrize(("unit", "scale"), [("mm", 1000), ("cm", 100)])
def test_wrong_scale_is_named(tmp_path, unit, scale):
    path = write_xyz_ply(tmp_path / "a.ply", STREET * scale)
    with pytest.raises(PanochangeError, match=r"millimeters.*`unit`"):
        read_cloud(path)
    np.testing.assert_allclose(read_cloud(path, unit=unit).xyz, STREET)


@pytest.mark.parametrize(
    "boxes",
    [
        [ROAD, *FACADES],
        [Box((-30, 5, 0), (30, 9, 0)), FACADES[1]],
        [FACADES[0]],
        [Box((0, 0, 0), (10, 10, 40))],
        [Box((0, 0, 0), (0.2, 0.2, 9))],
        [Box((-9, -9, z), (9, 9, z)) for z in (0, 10)],
    ],
    ids=["street", "one-sided street", "facade", "tower", "pole", "hall"],
)
def test_z_up_scenes_in_meters_are_accepted(tmp_path, boxes):
    xyz = sample_boxes(boxes, per_m2=100 if boxes[0].high[0] < 1 else 3).xyz
    assert len(read_cloud(write_xyz_ply(tmp_path / "a.ply", xyz))) == len(xyz)
