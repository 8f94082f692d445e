from dataclasses import replace

import numpy as np
import pytest

from panochange import PanochangeError, compare_clouds, read_cloud
from panochange.clouds.cloud import Cloud
from panochange.geometry.pose import build_rotation_matrix
from panochange.labels import PointLabel

from ..helpers.scans import (
    BIN,
    GROUND,
    KIOSK,
    NORTH_WALL,
    SENSOR_POSITION,
    UTM_OFFSET,
    YARD,
    Box,
    build_street,
    sample_boxes,
    scan_boxes,
    translate_cloud,
    write_las,
)

both_methods = pytest.mark.parametrize("method", ["range", "c2c"])
REAL_PAIRS = {
    "amsterdam-street": ("pass1.laz", "pass2.laz"),
    "bike-parking": ("t0.ply", "t1.ply"),
    "classroom": ("t0.ply", "t1.ply"),
}


def compare_small(cloud0, cloud1, method="c2c", at=SENSOR_POSITION, **options):
    return compare_clouds(cloud0, cloud1, method, at, width=256, **options)


def measure_label_fraction(cloud, labels, box, label):
    """Return the fraction of the points in `box`, above the ground, that have `label`."""
    return (labels.label[box.contains(cloud.xyz) & (cloud.xyz[:, 2] > 0.3)] == label).mean()


def assert_no_change(result):
    assert (result.t0.changed.sum(), result.t1.changed.sum()) == (0, 0)


def compute_color_difference(rgb0, rgb1):
    return np.abs(rgb0.astype(int) - rgb1).max(axis=-1) > 60


@both_methods
@pytest.mark.parametrize("create_cloud", [scan_boxes, sample_boxes])
def test_resampled_cloud_has_no_change(method, create_cloud):
    cloud = create_cloud([*YARD, KIOSK])
    same = compare_small(cloud, cloud, method)
    assert not same.t0.score.any() and not same.change.mask.any()
    half = cloud.subset(np.random.default_rng(0).random(len(cloud)) < 0.5)
    for pair in ((cloud, half), (half, cloud), (cloud, create_cloud([*YARD, KIOSK], seed=1))):
        result = compare_small(*pair, method)
        assert_no_change(result)
        assert (result.t0.label == PointLabel.UNCHANGED).mean() > 0.98


@both_methods
@pytest.mark.parametrize("site", REAL_PAIRS)
def test_subsampled_real_cloud_has_no_change(data_directory, method, site):
    cloud = read_cloud(data_directory / "clouds" / site / REAL_PAIRS[site][0])
    half = cloud.subset(np.random.default_rng(0).random(len(cloud)) < 0.5)
    assert_no_change(compare_clouds(cloud, half, method))


@both_methods
def test_hundredfold_difference_in_density_is_no_change(method):
    assert_no_change(
        compare_small(sample_boxes(YARD, per_m2=400), sample_boxes(YARD, 1, per_m2=4), method)
    )


@both_methods
@pytest.mark.parametrize("create_cloud", [scan_boxes, sample_boxes])
@pytest.mark.parametrize("at", [SENSOR_POSITION, None])
def test_added_and_removed_objects_are_found_and_nothing_else(method, create_cloud, at):
    cloud0, cloud1 = create_cloud([*YARD, BIN]), create_cloud([*YARD, KIOSK], seed=1)
    result = compare_small(cloud0, cloud1, method, at)
    assert measure_label_fraction(cloud0, result.t0, BIN, PointLabel.REMOVED) > 0.95
    assert measure_label_fraction(cloud1, result.t1, KIOSK, PointLabel.ADDED) > 0.95
    assert BIN.contains(cloud0.xyz[result.t0.changed], 0.1).all()
    assert KIOSK.contains(cloud1.xyz[result.t1.changed], 0.1).all()
    for labels in (result.t0, result.t1):
        np.testing.assert_array_equal(labels.score > 0.1, labels.changed)
    assert {region.kind for region in result.change.regions} == {"added", "removed"}


@both_methods
def test_occluded_wall_is_not_compared(method):
    cloud0, cloud1 = scan_boxes(YARD), scan_boxes([*YARD, KIOSK], seed=1)
    result = compare_small(cloud0, cloud1, method)
    assert (
        measure_label_fraction(
            cloud0, result.t0, Box((-1.4, 8, 0), (1.4, 8, 2.4)), PointLabel.NOT_COMPARED
        )
        == 1
    )
    assert not result.t0.changed.any()
    region = result.change.regions[0]
    assert (region.kind, round(region.bearing_deg / 3)) == ("added", 0)
    assert region.width_deg == pytest.approx(28, abs=4)


def test_added_object_in_front_of_removed_one_is_separate_region():
    low = Box((-0.5, 2, 0), (0.5, 2.5, 1.5))
    result = compare_small(sample_boxes([*YARD, KIOSK]), sample_boxes([*YARD, low], 1))
    assert sorted(region.kind for region in result.change.regions) == ["added", "removed"]


def test_range_does_not_report_occluded_object_as_removed():
    screen, post = Box((-1.5, 2, 0), (1.5, 2.1, 2.6)), Box((-0.2, 5, 0), (0.2, 5.4, 1.5))
    cloud0 = sample_boxes([*YARD, post])
    cloud1 = replace(sample_boxes([*YARD, screen], seed=1), scanner=SENSOR_POSITION[None])
    assert (
        measure_label_fraction(
            cloud0, compare_small(cloud0, cloud1, "range").t0, post, PointLabel.NOT_COMPARED
        )
        == 1
    )
    behind = compare_small(
        cloud0, replace(cloud1, scanner=None), "range", [SENSOR_POSITION, (3, 5, 2)]
    )
    assert measure_label_fraction(cloud0, behind.t0, post, PointLabel.REMOVED) > 0.9


@both_methods
@pytest.mark.parametrize("edge_m", [-2, 1.5, 5])
def test_area_covered_by_one_date_is_not_compared(method, edge_m):
    cloud0, cloud1 = (sample_boxes([*YARD, BIN], seed) for seed in (0, 1))
    result = compare_small(cloud0, cloud1.subset(cloud1.xyz[:, 0] < edge_m), method)
    assert_no_change(result)
    assert (result.t0.label[cloud0.xyz[:, 0] > edge_m + 0.6] == PointLabel.NOT_COMPARED).all()
    assert not result.change.valid[64, 192]


@both_methods
def test_height_cropped_scan_has_no_change(method):
    cloud0, cloud1 = sample_boxes(YARD), sample_boxes(YARD, 1)
    assert_no_change(compare_small(cloud0, cloud1.subset(cloud1.xyz[:, 2] < 2), method))


@both_methods
@pytest.mark.parametrize("boxes", [[NORTH_WALL], [GROUND]])
def test_wall_or_ground_suffices_as_coverage(method, boxes):
    sign = Box((-1, 5, 1), (1, 5.2, 2.5))
    cloud0, cloud1 = scan_boxes(boxes), scan_boxes([*boxes, sign], seed=1)
    result = compare_small(cloud0, cloud1, method)
    assert measure_label_fraction(cloud1, result.t1, sign, PointLabel.ADDED) > 0.95
    assert not result.t0.changed.any()


@both_methods
def test_repainting_is_detected_despite_color_cast_and_shadow(method):
    cloud0, cloud1 = (
        sample_boxes([*YARD, KIOSK]),
        sample_boxes([*YARD, KIOSK._replace(rgb=(40, 60, 200))], 1),
    )
    light = np.where(cloud1.xyz[:, :1] > 3, 0.45, 1) * (1.15, 1, 0.8)
    result = compare_small(
        cloud0, replace(cloud1, rgb=(cloud1.rgb * light).astype(np.uint8)), method
    )
    assert measure_label_fraction(cloud0, result.t0, KIOSK, PointLabel.RECOLORED) > 0.95
    assert KIOSK.contains(cloud0.xyz[result.t0.changed], 0.2).all()
    assert result.change.regions[0].kind == "recoloured"


def test_intensity_distinguishes_gray_paint_from_shadow():
    light, dark = (sample_boxes([*YARD, KIOSK._replace(rgb=(g, g, g))]) for g in (200, 70))
    before = replace(light, intensity=light.rgb[:, 0])
    painted = compare_small(before, replace(dark, intensity=dark.rgb[:, 0]))
    assert measure_label_fraction(before, painted.t0, KIOSK, PointLabel.RECOLORED) > 0.95
    assert_no_change(compare_small(before, replace(dark, intensity=before.intensity)))


@both_methods
def test_labels_are_symmetric_and_translation_invariant(method):
    cloud0, cloud1 = sample_boxes([*YARD, BIN]), sample_boxes([*YARD, KIOSK], seed=1)
    result, swapped = compare_small(cloud0, cloud1, method), compare_small(cloud1, cloud0, method)
    assert (
        (result.t0.label == PointLabel.REMOVED) == (swapped.t1.label == PointLabel.ADDED)
    ).mean() > 0.999
    far = compare_small(
        translate_cloud(cloud0, UTM_OFFSET),
        translate_cloud(cloud1, UTM_OFFSET),
        method,
        SENSOR_POSITION + UTM_OFFSET,
    )
    assert (far.t1.label == result.t1.label).mean() > 0.9999
    assert (far.change.mask == result.change.mask).mean() > 0.9999


@pytest.mark.parametrize("seed", range(4))
def test_small_offset_is_removed_and_reported(seed):
    offset = np.random.default_rng(seed).uniform(-0.15, 0.15, 3)
    result = compare_small(
        sample_boxes([*YARD, BIN]), translate_cloud(sample_boxes([*YARD, KIOSK], 1), offset)
    )
    np.testing.assert_allclose(result.alignment.offset_m, -offset, atol=0.01)
    assert 0 < result.alignment.residual_m < 0.01
    assert KIOSK.contains(result.clouds[1].xyz[result.t1.changed] - offset, 0.1).all()


def test_small_rotation_is_removed():
    later = sample_boxes(YARD, 1)
    result = compare_small(
        sample_boxes(YARD), Cloud(later.xyz @ build_rotation_matrix(1).T, later.rgb)
    )
    assert result.alignment.yaw_deg == pytest.approx(-1, abs=0.05)
    assert_no_change(result)


@both_methods
def test_small_overlap_does_not_cause_false_offset(method):
    cloud0, cloud1 = (sample_boxes(build_street(), seed, per_m2=40) for seed in (0, 1))
    west, east = cloud0.subset(cloud0.xyz[:, 0] < 2), cloud1.subset(cloud1.xyz[:, 0] > -2)
    result = compare_small(west, east, method, (-12, 0, 2))
    assert np.abs(result.alignment.offset_m).max() < 0.03
    assert_no_change(result)


def test_clouds_without_common_surface_are_unmatched():
    result = compare_small(
        sample_boxes(YARD), translate_cloud(sample_boxes(YARD), (0, 0, 40)), align=False
    )
    assert not result.alignment.matched and result.alignment.residual_m is None


def test_moved_object_does_not_cause_false_offset():
    van = Box((-2, 3, 0), (3, 5, 2.5))
    cloud0, moved = sample_boxes([GROUND, van]), sample_boxes([GROUND, van], 1)
    moved.xyz[van.contains(moved.xyz) & (moved.xyz[:, 2] > 0.01)] -= (0, 1.5, 0)
    result = compare_small(cloud0, moved)
    assert np.abs(result.alignment.offset_m).max() < 0.1
    assert result.t0.changed.any() and result.t1.changed.any()


def test_lower_threshold_finds_a_thinner_change():
    wall, plate = Box((-1, 2, 0), (1, 2, 2)), Box((-0.3, 1.95, 1), (0.3, 1.95, 1.5))
    cloud0, cloud1 = sample_boxes([wall], per_m2=8000), sample_boxes([wall, plate], 1, per_m2=8000)
    assert_no_change(compare_small(cloud0, cloud1))
    result = compare_small(cloud0, cloud1, threshold=0.02)
    assert (result.t1.label[cloud1.xyz[:, 1] < 1.97] == PointLabel.ADDED).mean() > 0.9


@both_methods
def test_new_building_is_detected_in_sparse_airborne_scan(method):
    land, hall = Box((-60, -60, 0), (60, 60, 0)), Box((10, 10, 8), (30, 30, 8))
    cloud0, cloud1 = sample_boxes([land], per_m2=1), sample_boxes([land, hall], 1, per_m2=1)
    result = compare_small(cloud0, cloud1, method, None)
    assert measure_label_fraction(cloud1, result.t1, hall, PointLabel.ADDED) > 0.9
    assert (result.t0.label == PointLabel.UNCHANGED).mean() > 0.95


@both_methods
@pytest.mark.parametrize("count", [1, 2, 5, 30])
def test_tiny_clouds_compare(method, count):
    cloud = Cloud(np.random.default_rng(0).random((count, 3)))
    result = compare_small(cloud, cloud, method, None)
    assert_no_change(result)
    assert not result.change.mask.any()


def test_paths_accept_the_unit_that_the_error_asks_for(tmp_path):
    path = write_las(tmp_path / "a.las", 1000 * sample_boxes(YARD, per_m2=20).xyz)
    with pytest.raises(PanochangeError, match="set `unit`"):
        compare_small(path, path)
    assert_no_change(compare_small(path, path, unit="mm", up="z"))


@both_methods
def test_distant_outliers_do_not_affect_result(method):
    cloud0, cloud1 = sample_boxes(YARD), sample_boxes([*YARD, KIOSK], 1)
    with_outliers = Cloud(np.vstack([cloud1.xyz + UTM_OFFSET, np.zeros((20, 3)), [1e9, 0, 0]]))
    result = compare_small(translate_cloud(cloud0, UTM_OFFSET), with_outliers, method, None)
    assert result.t1.changed[: len(cloud1)][KIOSK.contains(cloud1.xyz)].mean() > 0.8
    assert not result.t1.changed[len(cloud1) :].any() and result.change.mask.any()


def test_image_method_runs_on_rendered_panoramas():
    cloud0, cloud1 = sample_boxes(YARD), sample_boxes([*YARD, KIOSK], 1)
    result = compare_small(cloud0, cloud1, compute_color_difference)
    empty = ~(result.views[0].valid & result.views[1].valid)
    assert empty.any() and not result.change.valid[empty].any()
    assert result.change.regions[0].kind == "added"
    assert (
        measure_label_fraction(cloud1, result.t1, Box((-1, 4, 0), (1, 4, 2.5)), PointLabel.ADDED)
        > 0.8
    )
    assert (
        measure_label_fraction(
            cloud0, result.t0, Box((-1, 8, 0), (1, 8, 2)), PointLabel.NOT_COMPARED
        )
        == 1
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "m3c2"}, "one of range, c2c"),
        ({"threshold": 0}, "`threshold` must be from 0.005"),
        ({"camera": "sphere"}, "`camera`: only for image methods"),
        ({"ignore": "lorry"}, "lorry"),
        ({"offset_m": (1, 2)}, "`offset_m` must be three"),
        ({"at": UTM_OFFSET}, "outside the cloud"),
        ({"offset_m": (500, 0, 0)}, "do not overlap"),
    ],
)
def test_invalid_argument_is_named_in_error(options, message):
    with pytest.raises(PanochangeError, match=message):
        compare_small(sample_boxes(YARD, per_m2=2), sample_boxes(YARD, per_m2=2), **options)


def test_threshold_allows_for_float32_quantization(caplog):
    rotation = build_rotation_matrix(30)
    exact = [
        Cloud(sample_boxes(boxes, seed).xyz @ rotation.T + UTM_OFFSET)
        for seed, boxes in enumerate((YARD, [*YARD, KIOSK._replace(low=(-1, 3, 0))]))
    ]
    assert compare_clouds(*exact).pair.threshold_m == 0.1 and not caplog.text
    result = compare_clouds(exact[0], Cloud(exact[1].xyz.astype(np.float32)))
    assert "quantized to 0.50 m" in caplog.text
    assert not result.t0.changed.any()
    assert [change.kind for change in result.objects] == ["added"]


def test_regular_grid_is_not_mistaken_for_quantization():
    grid = Cloud(np.mgrid[:60:2, :60:2, :1].reshape(3, -1).T + UTM_OFFSET.round())
    assert compare_clouds(grid, grid).pair.threshold_m == 0.1


def test_ignore_discards_changes_of_class():
    cloud0, cloud1 = sample_boxes(YARD), sample_boxes([*YARD, BIN], 1)
    assert compare_small(cloud0, cloud1, ignore="vehicle").objects[0].class_after == "furniture"
    result = compare_small(cloud0, cloud1, ignore="furniture")
    assert_no_change(result)
    assert not result.objects and not result.change.mask.any()
