"""`classify` with `geometric`, on scenes of boxes with known changes."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from panochange import PanochangeError, classify
from panochange.clouds.cloud import Cloud
from panochange.clouds.registration import OffsetError
from panochange.objects.lists import read_objects

from ..helpers.scans import (
    GROUND,
    NORTH_WALL,
    SENSOR_POSITION,
    UTM_OFFSET,
    Box,
    sample_boxes,
    scan_boxes,
    translate_cloud,
    write_las,
    write_ply,
)


def build_cabinet(x, y, height=1.2, rgb=(40, 70, 150)):
    return Box((x - 0.25, y - 0.25, 0), (x + 0.25, y + 0.25, height), rgb)


XY_BY_LABEL = {
    "nochange": (-5, 3),
    "removed": (-2, 4),
    "added": (2, 4),
    "change": (5, 3),
    "color_change": (0, -4),
}
LABELS = list(XY_BY_LABEL)
POSITIONS = np.array([(x, y, 0.0) for x, y in XY_BY_LABEL.values()])
BOXES_T0 = [GROUND, NORTH_WALL, *(build_cabinet(*XY_BY_LABEL[k]) for k in LABELS if k != "added")]
BOXES_T1 = [
    GROUND,
    NORTH_WALL,
    build_cabinet(*XY_BY_LABEL["nochange"]),
    build_cabinet(*XY_BY_LABEL["added"]),
    build_cabinet(*XY_BY_LABEL["change"], height=1.9),
    build_cabinet(*XY_BY_LABEL["color_change"], rgb=(200, 40, 40)),
]


@pytest.fixture(scope="module")
def clouds():
    return sample_boxes(BOXES_T0, 0, per_m2=200), sample_boxes(BOXES_T1, 1, per_m2=200)


@pytest.fixture
def command(clouds, run_cli):
    for name, cloud in zip(("a.laz", "b.laz"), clouds, strict=True):
        write_las(Path(name), cloud.xyz + UTM_OFFSET, cloud.rgb)
    return "classify", "a.laz", "b.laz", "--out", "labels.csv"


def predict_labels(*arguments, **options):
    return [row.classification for row in classify(*arguments, **options)]


def read_output_rows():
    with Path("labels.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_each_label_is_predicted_and_swapping_dates_swaps_added_and_removed(clouds):
    assert predict_labels(*clouds, POSITIONS) == LABELS
    assert predict_labels(*clouds[::-1], POSITIONS) == ["nochange", "added", "removed", *LABELS[3:]]


def test_labels_are_invariant_to_large_coordinates_shift_subsampling_and_color_cast(clouds):
    sparse = clouds[1].subset(np.arange(0, len(clouds[1]), 3))
    later = Cloud(
        sparse.xyz + UTM_OFFSET + (0.12, -0.08, 0.04), np.uint8(sparse.rgb * (1.2, 1, 0.8))
    )
    assert (
        predict_labels(translate_cloud(clouds[0], UTM_OFFSET), later, POSITIONS + UTM_OFFSET)
        == LABELS
    )


def test_scans_without_color_and_ground(clouds):
    objects_only = [Cloud(cloud.xyz[cloud.xyz[:, 2] > 0.15]) for cloud in clouds]
    assert predict_labels(*objects_only, POSITIONS) == [*LABELS[:4], "nochange"]


SIGN = [Box((-0.04, -0.04, 0), (0.04, 0.04, 2.4)), Box((-0.4, -0.02, 2), (0.4, 0.02, 2.4))]
PARASOL = [Box((0.42, -0.03, 0), (0.48, 0.03, 2.3)), Box((0.45, -0.6, 2.3), (1.6, 0.6, 2.32))]
BENCH = [Box((-0.9, -0.25, 0), (0.9, 0.25, 0.45)), Box((-0.9, 0.2, 0.45), (0.9, 0.25, 0.8))]
TORSO = Box((0.1, -0.1, 0.45), (0.5, 0.2, 1.3))
PANEL = Box((0.1, 0.22, 0.8), (0.7, 0.23, 1.3))


@pytest.mark.parametrize(
    ("boxes0", "boxes1", "expected"),
    [
        (SIGN, SIGN + PARASOL, "nochange"),
        (SIGN, PARASOL, "removed"),
        (BENCH, [*BENCH, TORSO], "nochange"),
        (BENCH, [*BENCH, PANEL], "change"),
    ],
    ids=["parasol beside sign", "sign removed", "person on bench", "panel on bench"],
)
def test_touching_objects_are_not_part_of_the_listed_one(boxes0, boxes1, expected):
    ground = Box((-3, -3, 0), (3, 3, 0))
    clouds = [
        sample_boxes([ground, *boxes], e, per_m2=400) for e, boxes in enumerate((boxes0, boxes1))
    ]
    assert predict_labels(*clouds, [(0, 0, 0)]) == [expected]


@pytest.mark.parametrize("yaw_deg", [0.5, 1])
def test_rotation_of_a_long_street_is_not_a_change(yaw_deg):
    positions = np.array([(x, 2.0, 0) for x in range(-36, 37, 12)])
    street = [Box((-40, -4, 0), (40, 4, 0)), Box((-40, 4, 0), (40, 4, 3))]
    street += [build_cabinet(x, y) for x, y, _ in positions]
    later = Rotation.from_euler("z", yaw_deg, degrees=True).apply(sample_boxes(street[:-1], 1).xyz)
    labels = predict_labels(Cloud(sample_boxes(street).xyz), Cloud(later), positions)
    assert labels == ["nochange"] * 6 + ["removed"]


@pytest.mark.parametrize("method", ["geometric", "plain"])
def test_large_offset_is_rejected_until_it_is_given(clouds, method):
    later = translate_cloud(clouds[1], (3, 0, 0.5))
    with pytest.raises(OffsetError) as error:
        classify(clouds[0], later, POSITIONS, method)
    np.testing.assert_allclose(error.value.offset_m, (-3, 0, -0.5), atol=0.05)
    labels = predict_labels(clouds[0], later, POSITIONS, method, offset_m=error.value.offset_m)
    assert labels[:3] == LABELS[:3]


@pytest.mark.parametrize(
    "scanner", [None, SENSOR_POSITION[None]], ids=["no trajectory", "trajectory"]
)
def test_occluded_object_is_unknown(scanner):
    boxes, van = [GROUND, NORTH_WALL, build_cabinet(0, 6)], Box((-2.5, 2.5, 0), (2.5, 4, 2.6))
    earlier, occluded, removed = (
        replace(scan_boxes(scene, seed), scanner=scanner)
        for seed, scene in enumerate((boxes, [*boxes, van], boxes[:2]))
    )
    assert predict_labels(earlier, occluded, [(0, 6, 0)]) == ["unknown"]
    assert predict_labels(earlier, removed, [(0, 6, 0)]) == ["removed"]


def test_ground_gap_that_both_scans_have_is_not_an_occlusion():
    boxes = [GROUND, NORTH_WALL, Box((-2, 5, 0), (2, 5, 0.6))]  # a barrier occludes the ground
    earlier = scan_boxes([*boxes, build_cabinet(0, 6, height=2)])
    assert predict_labels(earlier, scan_boxes(boxes, 1), [(0, 6, 0)]) == ["removed"]


@pytest.mark.parametrize(("top_m", "expected"), [(5.6, "nochange"), (3.4, "change")])
def test_interleaved_scan_lines_on_a_mast_are_not_a_change(top_m, expected):
    clouds = []
    for epoch, max_z in enumerate((5.6, top_m)):
        base = sample_boxes([GROUND, NORTH_WALL, Box((-0.2, -0.2, 0), (0.2, 0.2, 2.6))], epoch)
        plate = sample_boxes([Box((-0.5, -0.2, 2.6), (0.5, -0.2, 3.4))] * (max_z < 5) + [GROUND])
        heights_m = np.arange(2.7 + 0.2 * epoch, max_z, 0.4)
        lines = [np.linspace((-0.2, -0.2, z), (0.2, -0.2, z), 12) for z in heights_m]
        clouds.append(Cloud(np.vstack([base.xyz, plate.xyz[plate.xyz[:, 2] > 1], *lines])))
    assert predict_labels(*clouds, [(0, 0, 0)]) == [expected]


@pytest.mark.parametrize(
    "scanner", [None, SENSOR_POSITION[None]], ids=["no trajectory", "trajectory"]
)
@pytest.mark.parametrize("max_x", [0.5, 4])
def test_object_beyond_the_edge_of_one_scan_is_unknown(clouds, max_x, scanner):
    cropped = replace(clouds[1].subset(clouds[1].xyz[:, 0] < max_x), scanner=scanner)
    assert predict_labels(clouds[0], cropped, POSITIONS[[1, 3]]) == ["removed", "unknown"]
    assert predict_labels(cropped, clouds[0], POSITIONS[[1, 3]]) == ["added", "unknown"]


@pytest.mark.parametrize(
    ("axes", "scale", "option", "value"),
    [([1, 2, 0], 1, "up", "y"), ([0, 1, 2], 1000, "unit", "mm")],
)
def test_y_up_or_millimeter_files_need_the_option(clouds, tmp_path, axes, scale, option, value):
    paths = [
        write_ply(
            tmp_path / f"{epoch}.ply", **dict(zip("xyz", scale * cloud.xyz.T[axes], strict=True))
        )
        for epoch, cloud in enumerate(clouds)
    ]
    positions = scale * POSITIONS[:4, axes]
    with pytest.raises(PanochangeError, match=f"`{option}`"):
        classify(*paths, positions)
    assert predict_labels(*paths, positions, **{option: value}) == LABELS[:4]


def test_outlying_row_is_unknown_and_a_list_in_another_system_is_rejected(clouds):
    assert predict_labels(*clouds, [POSITIONS[0], (500, 0, 0)]) == ["nochange", "unknown"]
    with pytest.raises(PanochangeError, match=r"row 1.*far from the clouds"):
        classify(*clouds, POSITIONS + 5000)


def test_disjoint_clouds_are_rejected(clouds):
    with pytest.raises(PanochangeError, match="do not overlap"):
        classify(clouds[0], translate_cloud(clouds[1], (1000, 0, 0)), POSITIONS)


def test_changed_objects_are_detected_without_a_list(command, run_cli):
    run_cli(*command)
    rows = read_output_rows()
    assert len(rows) == 4
    detected = {row["classification"]: [float(row[axis]) for axis in "xyz"] for row in rows}
    for label, position in zip(LABELS[1:], POSITIONS[1:] + UTM_OFFSET, strict=True):
        np.testing.assert_allclose(detected[label], position, atol=0.4)


def test_overwrite_deletes_stale_figures_and_keeps_other_files(command, run_cli):
    arguments = *command, "--objects", "list.csv", "--pictures", "figures", "--overwrite"
    x, y, z = POSITIONS[0] + UTM_OFFSET
    Path("figures").mkdir()
    Image.new("L", (4, 4)).save("figures/2024-05-01.png")
    for name in ("old", "new"):
        Path("list.csv").write_text(f"name,x,y,z\n{name},{x},{y},{z}\n", "utf-8")
        run_cli(*arguments)
    assert {path.name for path in Path("figures").iterdir()} == {"0001-new.png", "2024-05-01.png"}


def test_spreadsheet_list_with_formula_names(command, run_cli, run_cli_expecting_error):
    rows = [
        f"=1+{n};{x};{y};{z};".replace(".", ",")
        for n, (x, y, z) in enumerate(POSITIONS + UTM_OFFSET)
    ]
    Path("list.csv").write_text("\r\n".join(["Name;X;Y;Z;Note", ";;;;", *rows]), "utf-8-sig")
    run_cli(*command, "--objects", "list.csv", "--pictures", "pictures")
    rows = read_output_rows()
    assert list(rows[0]) == ["name", "x", "y", "z", "classification", "confidence"]
    assert [row["classification"] for row in rows] == LABELS
    assert not any(row["name"].startswith("=") for row in rows)
    assert len(list(Path("pictures").glob("*.png"))) == 5
    assert "--overwrite" in run_cli_expecting_error(*command, "--objects", "list.csv")


def test_asset_list_with_types_units_renamed_columns_and_a_total(command, run_cli):
    rows = [f"{x},{y},{1000 * z},lamp post,6" for x, y, z in POSITIONS + UTM_OFFSET]
    header = "Rechts,Origin Northing,Z [mm],Classification,Height"
    Path("list.csv").write_text("\n".join([header, *rows, "Total,,,,30"]))
    run_cli(*command, "--objects", "list.csv", "--column", "x=Rechts")
    assert [row["classification"] for row in read_output_rows()] == LABELS
    assert float(read_output_rows()[0]["z"]) == pytest.approx(UTM_OFFSET[2])


def test_invalid_ground_truth_label_is_reported_with_its_line(tmp_path):
    (tmp_path / "list.csv").write_text("x,y,z,classification\n1,2,3,added\n1,2,3,stolen\n")
    with pytest.raises(PanochangeError, match="line 3"):
        read_objects(tmp_path / "list.csv")


def test_directory_is_rejected_as_output_path(command, run_cli_expecting_error):
    assert "is a directory" in run_cli_expecting_error(*command[:-1], ".", "--overwrite")
