import numpy as np
import pytest

from panochange import compare_clouds
from panochange.clouds.changes import ScanChange, merge_duplicates
from panochange.clouds.cloud import Cloud
from panochange.clouds.comparison import CloudPair
from panochange.clouds.tiling import MAX_TILE_POINT_COUNT, plan_tiles

from ..helpers.scans import BIN, KIOSK, SENSOR_POSITION, YARD, Box, sample_boxes, scan_boxes


def find_objects(boxes0, boxes1):
    cloud0, cloud1 = sample_boxes([*YARD, *boxes0]), sample_boxes([*YARD, *boxes1], 1)
    return compare_clouds(cloud0, cloud1, at=SENSOR_POSITION).objects


def test_each_object_has_kind_position_and_size():
    kiosk, removed_bin = find_objects([BIN], [KIOSK])
    for change, kind, expected in (
        (kiosk, "added", [0, 4.5, 0, 2, 2.5]),
        (removed_bin, "removed", [3.4, -2.6, 0, 0.8, 1.2]),
    ):
        assert (change.kind, change.is_transient) == (kind, False)
        measured = [*change.position, change.width_m, change.height_m]
        np.testing.assert_allclose(measured, expected, atol=0.06)
    assert kiosk.class_before is None and removed_bin.class_before == "furniture"


def test_vertically_separated_fragments_are_one_object():
    base, plate = Box((2, 2, 0), (2.4, 2.4, 0.8)), Box((1.8, 2, 2), (2.6, 2.4, 2.7))
    [sign] = find_objects([], [base, plate])
    assert sign.height_m == pytest.approx(2.7, abs=0.05)


def test_objects_one_meter_apart_stay_separate():
    assert len(find_objects([], [BIN, Box((3, -1.2, 0), (3.8, -0.4, 1.2))])) == 2


@pytest.mark.parametrize(
    "replacement", [Box((-0.5, 3.6, 0), (0.5, 5.4, 1.4)), KIOSK._replace(rgb=(40, 60, 200))]
)
def test_replaced_or_repainted_object_is_one_changed_record(replacement):
    assert [change.kind for change in find_objects([KIOSK], [replacement])] == ["changed"]


def test_wall_mounted_box_is_reported_and_single_scan_line_is_not():
    cloud1 = sample_boxes([*YARD, Box((2, 7.5, 2.5), (2.6, 8, 3.1))], 1)
    scan_line = np.linspace((-6, 7.5, 3), (-3, 7.5, 3), 100)
    result = compare_clouds(
        Cloud(sample_boxes(YARD).xyz), Cloud(np.vstack([cloud1.xyz, scan_line]))
    )
    assert result.t1.changed[len(cloud1) :].all()
    assert [round(change.position[0], 1) for change in result.objects] == [2.3]


@pytest.mark.parametrize(("size_m", "expected_count"), [((1.2, 0.5, 0), 0), ((1.2, 0, 0.5), 1)])
def test_small_suspended_sheet_is_reported_only_if_upright(size_m, expected_count):
    corner = np.array([2, 5, 3])
    sheet = np.random.default_rng(0).uniform(corner, corner + size_m, (50, 3))
    cloud1 = Cloud(np.vstack([sample_boxes(YARD, 1).xyz, sheet]))
    result = compare_clouds(Cloud(sample_boxes(YARD).xyz), cloud1, at=SENSOR_POSITION)
    assert result.t1.changed[-len(sheet) :].mean() > 0.9
    assert len(result.objects) == expected_count


def test_duplicates_from_overlapping_tiles_are_merged():
    def create_change(start_m, stop_m, class_name):
        xyz = np.column_stack([x := np.arange(start_m, stop_m, 0.1), 0 * x, 0 * x + 1])
        return ScanChange("added", np.empty((0, 3)), xyz, 0.0, None, class_name, 0.9)

    parts = [create_change(0, 5, "vehicle"), create_change(3, 20, "building")]
    (wall, part_indices), (other, _) = merge_duplicates([*parts, create_change(21, 22, "person")])
    assert (part_indices, wall.class_after, round(wall.width_m)) == ([1, 0], "building", 20)
    assert other.class_after == "person"


def test_check_observed_is_false_when_occluded_or_outside_scan():
    pair = CloudPair(scan_boxes(YARD), scan_boxes([*YARD, KIOSK], 1), viewpoints=SENSOR_POSITION)
    for center, expected in (((3, -3), True), ((0, 6.5), False), ((-20, 0), False)):
        box = Box(np.subtract((*center, 0.2), (0.3, 0.3, 0)), np.add((*center, 1.2), (0.3, 0.3, 0)))
        assert (pair.check_observed(1, sample_boxes([box]).xyz) == expected).all()


def test_tiles_are_disjoint_bounded_and_limited_to_common_area():
    counts0 = {(i, j): 1000 for i in range(-20, 20) for j in range(3)}
    counts0 |= {(i, 1): MAX_TILE_POINT_COUNT // 4 for i in range(4, 12)}
    counts1 = {cell: count for cell, count in counts0.items() if cell[0] >= -4}
    tiles = plan_tiles([counts0, counts1])
    cells = [cell for tile in tiles for cell in tile.iterate_cells()]
    assert len(cells) == len(set(cells)) and set(cells) >= counts1.keys()
    assert min(cells)[0] == -12
    assert max(tile.count_points(counts0, 1) for tile in tiles) <= MAX_TILE_POINT_COUNT
