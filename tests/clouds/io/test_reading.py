import struct

import numpy as np
import pye57
import pytest
from pypcd4 import Encoding, PointCloud

from panochange import PanochangeError, compare_clouds, read_cloud
from panochange.clouds.io.writing import write_labeled_cloud

from ...helpers.scans import UTM_OFFSET, write_las, write_ply

RNG = np.random.default_rng(0)
XYZ = (UTM_OFFSET + RNG.uniform(0, 20, (300, 3))).round(3)
RGB = RNG.integers(1, 256, (300, 3)).astype(np.uint8)
COLUMNS = dict(zip(("x", "y", "z", "red", "green", "blue"), [*XYZ.T, *RGB.T], strict=True))
ROWS = [" ".join([*(f"{v:.3f}" for v in p), *map(str, c)]) for p, c in zip(XYZ, RGB, strict=True)]
TEXT = "\n".join(ROWS) + "\n"
PLY_HEADER = "ply\nformat ascii 1.0\nelement vertex 300\n" + "".join(
    f"property {'float' if name in 'xyz' else 'uchar'} {name}\n" for name in COLUMNS
)
PCD_HEADER = (
    "VERSION .7\nFIELDS X Y Z Red Green Blue\nSIZE 4 4 4 1 1 1\nTYPE F F F U U U\n"
    "COUNT 1 1 1 1 1 1\nWIDTH 300\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS 300\nDATA ascii\n"
)


def create_text_writer(content):
    return lambda path: path.write_bytes(content.encode())


def create_pcd_writer(encoding):
    types = [column.dtype.type for column in COLUMNS.values()]
    cloud = PointCloud.from_points(list(COLUMNS.values()), list(COLUMNS), types)
    return lambda path: cloud.save(path, encoding)


def write_e57(path):
    local = XYZ - UTM_OFFSET
    data = {f"cartesian{axis}": local[:, n].copy() for n, axis in enumerate("XYZ")}
    data |= {f"color{name.title()}": COLUMNS[name].copy() for name in ("red", "green", "blue")}
    with pye57.E57(str(path), "w") as file:
        file.write_scan_raw(data, translation=UTM_OFFSET)


WRITERS_WITH_COUNT = {
    "8-bit.las": lambda path: write_las(path, XYZ, RGB, point_format=2),
    "16-bit.LAZ": lambda path: write_las(path, XYZ, RGB * np.uint16(257)),
    "binary.ply": lambda path: write_ply(path, **COLUMNS),
    "text.ply": create_text_writer(PLY_HEADER + "end_header\n" + TEXT),
    "padded.pcd": create_text_writer(PCD_HEADER + TEXT.replace(" ", "   ")),
    "binary.pcd": create_pcd_writer(Encoding.BINARY),
    "compressed.pcd": create_pcd_writer(Encoding.BINARY_COMPRESSED),
    "posed.e57": write_e57,
    "counted.pts": create_text_writer("300\n" + TEXT),
}
WRITERS = WRITERS_WITH_COUNT | {
    "upper.ply": lambda path: write_ply(path, **{k.upper(): v for k, v in COLUMNS.items()}),
    "windows.ply": create_text_writer(
        (PLY_HEADER + "comment é\nend_header\n" + TEXT).replace("\n", "\r\n")
    ),
    "bare.xyz": create_text_writer(TEXT),
    "cloudcompare.txt": create_text_writer("//X,Y,Z,R,G,B\n300\n" + TEXT.replace(" ", ",")),
    "spreadsheet.csv": create_text_writer(
        "\ufeffSurvey 2020\r\n\r\nEasting;Northing;Height;Red;Green;Blue\r\n"
        + TEXT.replace(" ", ";").replace(".", ",").replace("\n", "\r\n")
    ),
    "units.csv": create_text_writer("x,y,z,r,g,b\nm,m,m,-,-,-\n" + TEXT.replace(" ", ",")),
    "named.csv": create_text_writer(
        "name,x,y,z,r,g,b\n" + "".join(f'"P, 1",{row.replace(" ", ",")}\n' for row in ROWS)
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_preserves_millimeters_and_colors(tmp_path, name):
    WRITERS[name](tmp_path / name)
    cloud = read_cloud(tmp_path / name)
    np.testing.assert_allclose(cloud.xyz, XYZ, rtol=0, atol=1e-5)
    np.testing.assert_array_equal(cloud.rgb, RGB)


@pytest.mark.parametrize("name", WRITERS_WITH_COUNT)
@pytest.mark.parametrize("kept_fraction", [0, 0.004, 0.5, 0.97])
def test_truncated_file_raises_a_one_line_error(tmp_path, name, kept_fraction):
    path = tmp_path / name
    WRITERS_WITH_COUNT[name](path)
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    with pytest.raises(PanochangeError, match=name) as error_info:
        read_cloud(path)
    assert "\n" not in str(error_info.value) and path.exists()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", WRITERS)
def test_corrupt_file_is_read_or_raises_a_one_line_error(tmp_path, name):
    path, rng = tmp_path / name, np.random.default_rng(0)
    WRITERS[name](path)
    original = np.fromfile(path, np.uint8)
    for max_offset in [600, len(original)] * 6:
        damaged = original.copy()
        damaged[rng.integers(max_offset, size=4)] = rng.integers(256, size=4)
        damaged.tofile(path)
        try:
            assert np.isfinite(read_cloud(path).xyz).all()
        except PanochangeError as error:
            assert name in str(error) and "\n" not in str(error)


@pytest.mark.parametrize("suffix", ["las", "laz"])
@pytest.mark.parametrize(
    ("offset", "struct_format", "value"),
    [(247, "Q", 1_900_000_000), (247, "Q", 2**60), (100, "I", 2**31), (243, "I", 2**31)],
)
def test_las_header_with_excessive_counts_is_rejected(
    tmp_path, suffix, offset, struct_format, value
):
    path = write_las(tmp_path / f"a.{suffix}", XYZ)
    content = bytearray(path.read_bytes())
    struct.pack_into(f"<{struct_format}", content, offset, value)
    path.write_bytes(content)
    with pytest.raises(PanochangeError, match="damaged"):
        read_cloud(path)


@pytest.mark.parametrize("offset", [444, -7, -5])
def test_corrupt_laz_chunk_table_does_not_abort_the_process(tmp_path, offset):
    content = bytearray(write_las(tmp_path / "a.laz", XYZ, RGB).read_bytes())
    content[offset] = 0x7F
    (tmp_path / "a.laz").write_bytes(content)
    with pytest.raises(PanochangeError, match="damaged"):
        read_cloud(tmp_path / "a.laz")


@pytest.mark.parametrize("name", ["binary.ply", "text.ply", "padded.pcd", "binary.pcd"])
def test_ply_or_pcd_header_with_an_excessive_count_is_rejected(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes().replace(b" 300\n", b" 1900000000\n", 2))
    with pytest.raises(PanochangeError, match="damaged"):
        read_cloud(path)


def test_non_finite_points_are_excluded_and_counted(tmp_path, run_cli):
    (tmp_path / "a.xyz").write_text("nan 1 2 3 4 5\n" + TEXT + "1 inf 2 3 4 5\n")
    cloud = read_cloud("a.xyz")
    assert cloud.excluded_count == 2 and (cloud.rgb == RGB).all()
    assert "dropped 2 points" in run_cli("project", "a.xyz", "--width", 64).stderr


def test_color_depth_is_determined_per_tile(tmp_path):
    for name, rgb in (("a", RGB), ("b", RGB * np.uint16(256)), ("c", 0 * RGB)):
        write_las(tmp_path / f"{name}.laz", XYZ, rgb)
    np.testing.assert_array_equal(read_cloud(tmp_path).rgb, np.vstack([RGB, RGB, 0 * RGB]))
    assert read_cloud(tmp_path / "c.laz").rgb is None


@pytest.mark.parametrize("up", ["x", "y", "z", "-x", "-y", "-z"])
def test_up_axis_is_a_proper_rotation(tmp_path, up):
    (tmp_path / "a.xyz").write_text("1 0 0\n0 1 0\n0 0 1\n")
    cloud = read_cloud(tmp_path / "a.xyz", up)
    assert cloud.xyz["xyz".index(up[-1]), 2] == (-1 if "-" in up else 1)
    assert np.linalg.det(cloud.xyz) == 1
    np.testing.assert_array_equal(cloud.to_file_units(cloud.xyz), np.eye(3))


@pytest.mark.parametrize(
    ("crs", "unit_m"),
    [("EPSG:2992", 0.3048), ("EPSG:2991+6360", (1, 1, 1200 / 3937)), ("EPSG:7415", 1)],
)
def test_stated_units_apply_per_axis(tmp_path, crs, unit_m):
    cloud = read_cloud(write_las(tmp_path / "a.laz", XYZ, crs=crs))
    np.testing.assert_allclose(cloud.xyz, XYZ * unit_m, rtol=0, atol=1e-5)


def test_trajectory_file_is_read(tmp_path):
    (tmp_path / "a.trajectory.csv").write_text("time,x,y,z\n0,10,20,30\n")
    cloud = read_cloud(write_las(tmp_path / "a.laz", XYZ, crs="EPSG:2992"))
    np.testing.assert_allclose(cloud.scanner, [[3.048, 6.096, 9.144]])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xyz", "4.8901 52.3701 1\n4.8909 52.3705 9\n4.8905 52.3702 3\n", "in degrees"),
        ("a.csv", "lon,lat,z\n4.89,52.37,1\n4.99,52.47,1\n", "does not name columns"),
        ("a.xyz", "1 2 3\n4 5 6\n7 8\n", "line 3"),
        ("a.csv", "x,y,z\n1,2,3\n#VALUE!,5,6\n7,8,9\n", "line 3"),
        ("a.csv", "x,y,z,i\n,2,3,4\n5,6,7,8\n9,1,2,3\n", "line 2"),
        ("a.csv", "x,y,z\n", "no points"),
        ("a.obj", "v 1 2 3\n", "not a point cloud"),
        ("absent.laz", None, "no such file"),
        ("absent", None, "no such file"),
    ],
)
def test_invalid_input_error_names_the_cause(tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_text(content)
    with pytest.raises(PanochangeError, match=message):
        read_cloud(tmp_path / name)


# The point count, the maximum z in meters and the maximum color value; or the error message.
EXPECTED_BY_REAL_FILE = {
    "amsterdam/coloured-ground.laz": (33984, -0.34, 196),
    "laspy/1_4_w_evlr.laz": (1000, 1706.6, None),
    "laspy/extrabytes.las": (1065, 586.38, 249),
    "laspy/simple.copc.laz": (1065, 586.38 * 1200 / 3937, 249),
    "laspy/simple.laz": (1065, 586.38, 249),
    "pcl/lamppost.pcd": (1771, 0.47, None),
    "pcl/min_cut_segmentation_tutorial.pcd": (9311, 1.68, None),
    "pdal/1.0_0.las": (1, 16, None),
    "pdal/1.2-with-color.las": (1065, 586.38, 249),
    "pdal/1.2_2.las": (1, 16, 255),
    "pdal/A_B.e57": (6, 0.67, 255),
    "pdal/autzen-utm.pcd": (1065, 178.73, 249),
    "pdal/epsg_4326.las": "in degrees",
    "pdal/mesh.ply": (4, 2, None),
    "pdal/no-points.las": "no points",
    "pdal/simple_binary.ply": (3, 0, None),
    "pdal/test.pts": (19, -0.01, 97),
    "pdal/text_extradim.ply": (1, 0.01, 200),
    "pdal/warsaw_small.las": (3000, 104.55, 210),
}


@pytest.mark.parametrize(("name", "expected"), EXPECTED_BY_REAL_FILE.items())
def test_real_files_are_read_rendered_and_written(data_directory, tmp_path, name, expected):
    path = data_directory / "clouds/formats" / name
    if isinstance(expected, str):
        with pytest.raises(PanochangeError, match=expected):
            read_cloud(path)
        return
    cloud, (count, max_z_m, max_color) = read_cloud(path), expected
    assert (len(cloud), None if cloud.rgb is None else cloud.rgb.max()) == (count, max_color)
    assert cloud.xyz[:, 2].max() == pytest.approx(max_z_m, abs=0.006)
    result = compare_clouds(cloud, cloud, width=64)
    assert result.change.valid.any() and not result.change.mask.any()
    written = read_cloud(write_labeled_cloud(cloud, result.t0, tmp_path / "out"))
    np.testing.assert_array_equal(written.xyz, cloud.xyz)
    np.testing.assert_array_equal(written.rgb, cloud.rgb)
    assert written.frame == cloud.frame


def test_text_with_gaps_in_its_index_column_or_with_units(tmp_path):
    path = tmp_path / "points.txt"
    path.write_text("".join(f"{n},{500 + n % 3}.5,{900 + n}.25,2.5\n" for n in (1, 2, 3, 7, 8)))
    assert read_cloud(path).xyz[0].tolist() == [501.5, 901.25, 2.5]
    rows = "39370,39370,1000\n39400,39500,1100\n"
    path.write_text(f"X (US ft),Y (US ft),Z (in)\n{rows}")
    np.testing.assert_allclose(read_cloud(path).xyz[0], [12000, 12000, 25.4])
    path.write_text(f"X (chains),Y,Z\n{rows}")
    with pytest.raises(PanochangeError, match="chains"):
        read_cloud(path)
