import json

import numpy as np
import pytest
from PIL import Image

from panochange import Camera, PanochangeError, project, read_cloud
from panochange.clouds import projection
from panochange.clouds.cloud import Cloud
from panochange.clouds.io import las
from panochange.clouds.rendering.splatting import rasterize_splats
from panochange.clouds.rendering.zbuffer import Viewport, ZBuffer
from panochange.geometry.pose import Pose

from ..helpers.scans import (
    KIOSK,
    NORTH_WALL,
    SENSOR_POSITION,
    UTM_OFFSET,
    YARD,
    Box,
    intersect_boxes,
    sample_boxes,
    translate_cloud,
    write_las,
)


def compute_directions(x, y, width):
    """A reference implementation of the sphere's pixel convention."""
    bearing, polar = (x / width - 0.5) * 2 * np.pi, y / width * 2 * np.pi
    parts = np.sin(polar) * np.sin(bearing), np.sin(polar) * np.cos(bearing), np.cos(polar)
    return np.stack(parts, axis=-1)


def compute_rays(width):
    y, x = np.mgrid[: width // 2, :width] + 0.5
    return compute_directions(x, y, width)


@pytest.mark.parametrize("at", [np.zeros(3), UTM_OFFSET])
@pytest.mark.parametrize("fill", [False, True])
def test_each_pixel_of_the_sphere_gets_its_own_point(at, fill):
    xyz = at + 7 * compute_rays(128).reshape(-1, 3)
    view = project(Cloud(xyz), at, 128, fill=fill)
    np.testing.assert_array_equal(view.index.ravel(), np.arange(len(xyz)))
    np.testing.assert_allclose(view.range_m, 7, atol=1e-5)


@pytest.mark.parametrize(
    ("vector", "row", "column"),
    [
        ((0.001, 9, -0.001), 1024, 2048),
        ((9, -0.001, -0.001), 1024, 3072),
        ((0.001, -9, 0.001), 1023, 4095),
        ((-0.001, -9, 0.001), 1023, 0),
        ((0, -9, -0.001), 1024, 0),
        ((0, 0, 9), 0, 2048),
        ((0, 0, -9), 2047, 2048),
    ],
)
def test_one_millimeter_selects_the_pixel_at_the_seam_and_the_poles(vector, row, column):
    index = (
        ZBuffer(Viewport(Pose.from_angles(UTM_OFFSET), (2048, 4096)))
        .add_points(np.array([UTM_OFFSET + vector]))
        .index
    )
    assert np.flatnonzero(index == 0).tolist() == [row * 4096 + column]


def test_z_buffer_matches_a_reference_loop():
    rng = np.random.default_rng(0)
    pixel, range_m = rng.integers(32 * 64, size=40_000), rng.uniform(1, 50, 40_000)
    x, y = (part + rng.uniform(0.01, 0.99, len(pixel)) for part in (pixel % 64, pixel // 64))
    expected = np.full(32 * 64, -1)
    for point_index in np.argsort(-range_m):
        expected[pixel[point_index]] = point_index
    xyz = np.vstack([compute_directions(x, y, 64) * range_m[:, None], np.zeros(3)])
    view = project(Cloud(xyz + UTM_OFFSET), UTM_OFFSET, 64, fill=False)
    np.testing.assert_array_equal(view.index.ravel(), expected)


def test_heading_shifts_the_columns():
    cloud = sample_boxes(YARD, per_m2=30)
    north, east = (project(cloud, SENSOR_POSITION, 256, heading) for heading in (0, 90))
    assert (np.roll(north.index, -64, axis=1) == east.index).mean() > 0.99


@pytest.mark.parametrize("width", [256, 1024])
def test_sparse_room_is_filled_with_correct_ranges(width):
    walls = [Box((-4, -5, z), (4, 5, z)) for z in (0, 4)]
    walls += [Box((x, -5, 0), (x, 5, 4)) for x in (-4, 4)]
    walls += [Box((-4, y, 0), (4, y, 4)) for y in (-5, 5)]
    view = project(
        translate_cloud(sample_boxes(walls), UTM_OFFSET), UTM_OFFSET + SENSOR_POSITION, width
    )
    assert view.valid.mean() > 0.998
    error = np.abs(
        view.range_m / intersect_boxes(walls, SENSOR_POSITION, compute_rays(width)).min(-1) - 1
    )
    assert np.quantile(error, 0.95) < 0.04


@pytest.mark.parametrize("spacing_m", [0.05, 0.2, 0.4])
def test_sparse_near_surface_occludes_a_dense_far_one_up_to_its_edge(spacing_m):
    x, z = (grid.ravel() for grid in np.mgrid[-1:1.01:spacing_m, 1:3.01:spacing_m])
    near, far = (
        np.column_stack([x, np.full_like(x, 3), z]),
        sample_boxes([NORTH_WALL], per_m2=1000).xyz,
    )
    view = project(Cloud(np.vstack([near, far])), SENSOR_POSITION, 1024)
    inner, outer = (
        np.isfinite(
            intersect_boxes(
                [Box((-r, 3, 2 - r), (r, 3, 2 + r))], SENSOR_POSITION, compute_rays(1024)
            )[..., 0]
        )
        for r in (0.97, 1.08)
    )
    is_near = view.valid & (view.index < len(near))
    assert is_near[inner].all()
    assert is_near[~outer].sum() <= 0.03 * inner.sum()
    assert not ((view.range_m > 3.5) & (view.range_m < 7.9)).any()


def test_outliers_near_the_viewpoint_occlude_nothing():
    yard = sample_boxes(YARD)
    outliers = SENSOR_POSITION + np.random.default_rng(0).uniform((-1, -1, -1.2), (1, 1, 0), (8, 3))
    view = project(Cloud(np.vstack([outliers, yard.xyz])), SENSOR_POSITION, 512)
    assert (view.valid & (view.index < len(outliers))).sum() <= 2 * len(outliers)


def test_splat_rasterization_matches_a_reference_loop():
    rng = np.random.default_rng(0)
    x, y, dx, dy = rng.uniform((0, 0, 0, 0), (64, 32, 12, 6), (60, 4)).T
    range_m, wide = rng.random(60), np.full(60, 500)
    octagons = np.array([[x - dx, y - dy, -wide, -wide], [x + dx, y + dy, wide, wide]])
    rows, columns = np.mgrid[:32, :64] + 0.5
    expected = np.full((32, 64), -1)
    for n in np.argsort(-range_m):
        expected[(abs((columns - x[n] + 32) % 64 - 32) <= dx[n]) & (abs(rows - y[n]) <= dy[n])] = n
    np.testing.assert_array_equal(rasterize_splats(octagons, range_m, (32, 64)), expected)


def test_mask_is_backprojected_onto_the_visible_points():
    cloud = sample_boxes([*YARD, KIOSK])
    view = project(cloud, SENSOR_POSITION, 512)
    is_selected = view.points_in((view.rgb == KIOSK.rgb).all(-1)[::2, ::2], cloud)
    front = KIOSK.contains(cloud.xyz) & (cloud.xyz[:, 1] < 4.02)
    assert is_selected[front].mean() > 0.85
    assert KIOSK.contains(cloud.xyz[is_selected], 0.3).mean() > 0.97


def test_colorless_cloud_is_shaded_by_intensity_or_shape():
    xyz = sample_boxes([*YARD, KIOSK]).xyz
    unlit = project(Cloud(xyz), SENSOR_POSITION, 256)
    assert len(np.unique(unlit.rgb[unlit.valid], axis=0)) > 50
    gray = project(Cloud(xyz, intensity=(xyz[:, 0] > 0) * 900), SENSOR_POSITION, 256).rgb.mean(-1)
    assert gray[110, 192] > 1.5 * gray[110, 64]


def test_default_viewpoint_is_in_free_space_at_camera_height():
    at = (
        project(translate_cloud(sample_boxes([*YARD, KIOSK]), UTM_OFFSET), width=64).pose.position
        - UTM_OFFSET
    )
    assert 1.5 < at[2] < 2.5 and np.abs(at[:2]).max() < 7
    assert not any(box.contains(at[None], 1)[0] for box in (*YARD, KIOSK))


def test_default_viewpoint_of_a_single_lamp_is_above_its_base():
    pole, arm = Box((0, 0, 0), (0.1, 0.1, 6)), Box((0, 0, 6), (1.5, 0.1, 6.1))
    assert project(sample_boxes([pole, arm], per_m2=500), width=64).pose.position[
        2
    ] == pytest.approx(2, abs=0.3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"at": UTM_OFFSET}, "m outside the cloud"),
        ({"at": (1, 2)}, "three finite numbers"),
        ({"at": (1, 2, np.nan)}, "three finite numbers"),
        ({"width": 10**6}, "`width`"),
        ({"heading_deg": np.inf}, "`heading_deg`"),
    ],
)
def test_invalid_arguments_are_named(arguments, message):
    with pytest.raises(PanochangeError, match=message):
        project(sample_boxes(YARD, per_m2=2), **arguments)


@pytest.mark.parametrize("fill", [False, True])
def test_streamed_rendering_equals_in_memory_rendering(tmp_path, monkeypatch, fill):
    cloud = sample_boxes([*YARD, KIOSK])
    path = write_las(tmp_path / "yard.laz", cloud.xyz + UTM_OFFSET, cloud.rgb * np.uint16(256))
    in_memory = project(read_cloud(path), UTM_OFFSET + SENSOR_POSITION, 256, fill=fill)
    monkeypatch.setattr(projection, "MIN_STREAMED_POINTS", 0)
    monkeypatch.setattr(las, "CHUNK_POINT_COUNT", 7000)
    streamed = project(path, UTM_OFFSET + SENSOR_POSITION, 256, fill=fill)
    np.testing.assert_array_equal(streamed.index, in_memory.index)
    np.testing.assert_array_equal(streamed.rgb, in_memory.rgb)
    assert np.abs(project(path, width=64).pose.position - UTM_OFFSET).max() < 8


def test_distant_tiles_are_not_read(tmp_path):
    xyz = sample_boxes(YARD, per_m2=20).xyz
    far = write_las(tmp_path / "tiles/a.laz", xyz + np.array([900, 0, 0]))
    far.write_bytes(far.read_bytes()[:-2000])
    write_las(tmp_path / "tiles/b.laz", xyz)
    view = project(tmp_path / "tiles", SENSOR_POSITION, 64)
    assert view.index[view.valid].min() >= len(xyz)


def test_command_reports_its_viewpoint_and_keeps_earlier_results(
    run_cli, run_cli_expecting_error, tmp_path
):
    cloud = sample_boxes(YARD, per_m2=20)
    write_las(tmp_path / "yard.laz", cloud.xyz + UTM_OFFSET, cloud.rgb)
    output = run_cli("project", "yard.laz", "--width", 128).stdout
    at = json.loads((tmp_path / "yard-view/view.json").read_text())["at"]
    assert f"--at {at[0]:.2f} {at[1]:.2f} {at[2]:.2f}" in output
    index = np.load("yard-view/index.npy")
    rgb = np.asarray(Image.open("yard-view/colour.png"))
    np.testing.assert_array_equal(rgb[index >= 0], cloud.rgb[index[index >= 0]])
    assert "--overwrite" in run_cli_expecting_error("project", "yard.laz", "--out", "yard-view")
    assert "outside the cloud" in run_cli_expecting_error("project", "yard.laz", "--at", 0, 0, 0)


def test_viewpoint_uses_the_units_and_axes_of_the_file(run_cli, tmp_path):
    xyz = sample_boxes(YARD, per_m2=20).xyz
    write_las(tmp_path / "meters.laz", xyz)
    write_las(tmp_path / "feet.laz", xyz / 0.3048, crs="EPSG:2992")
    write_las(tmp_path / "y.laz", xyz[:, [0, 2, 1]] * (1, 1, -1))
    arguments_by_name = {
        "meters": (1, 1, 2),
        "feet": np.divide((1, 1, 2), 0.3048),
        "y": (1, 2, -1, "--up=y"),
    }
    for name, at in arguments_by_name.items():
        run_cli("project", f"{name}.laz", "--width", 64, "--no-fill", "--at", *at)
    meters, *others = (np.load(f"{name}-view/range.npy") for name in arguments_by_name)
    assert all(np.isclose(other, meters, atol=0.005).mean() > 0.98 for other in others)


@pytest.mark.parametrize(
    ("camera", "shape"),
    [
        (Camera(), (128, 256)),
        (Camera.from_strip((64, 256)), (64, 256)),
        (Camera("equirectangular", False, 30, -30, 120), (100, 200)),
        (Camera.from_perspective((150, 200), 80), (150, 200)),
    ],
)
def test_tilted_camera_has_the_true_ranges_up_to_its_borders(camera, shape):
    walls = [Box((-4, -5, z), (4, 5, z)) for z in (0, 4)]
    walls += [Box((x, -5, 0), (x, 5, 4)) for x in (-4, 4)]
    walls += [Box((-4, y, 0), (4, y, 4)) for y in (-5, 5)]
    pose = Pose.from_angles(UTM_OFFSET + SENSOR_POSITION, 130, 25, -15)
    view = project(translate_cloud(sample_boxes(walls), UTM_OFFSET), pose, shape[1], camera=camera)
    assert view.index.shape == shape and view.valid.mean() > 0.995
    expected = intersect_boxes(
        walls, SENSOR_POSITION, pose.rotate_to_world(camera.compute_rays(shape))
    ).min(-1)
    assert np.quantile(np.abs(view.range_m / expected - 1), 0.95) < 0.04


def test_pinhole_camera_omits_points_behind_it_or_outside_its_view():
    cloud = Cloud([(5, 0.26, 1.24), (-5, 0, 0), (1, 9, 0)])
    camera = Camera.from_perspective((20, 20), 90)
    view = project(cloud, np.zeros(3), 20, 90, camera=camera, fill=False)
    assert np.argwhere(view.valid).tolist() == [[7, 9]]
    assert view.find_visible_pixels(cloud.xyz).tolist() == [7 * 20 + 9, -1, -1]


def test_command_accepts_angles_or_a_quaternion(run_cli, tmp_path):
    write_las(tmp_path / "a.laz", sample_boxes(YARD, per_m2=20).xyz)
    common = "project", "a.laz", "--at", *SENSOR_POSITION, "--width", 64, "--height", 48
    run_cli(*common, "--heading", 90, "--fov", 90, "--out", "angles")
    east = "--quaternion", 0.5, -0.5, 0.5, -0.5
    run_cli(*common, *east, "--intrinsics", 32, 32, 32, 24, "--out", "pose")
    range_m = np.load("angles/range.npy")
    assert range_m.shape == (48, 64) and range_m[24, 32] == pytest.approx(8, abs=0.1)
    assert np.isclose(np.load("pose/range.npy"), range_m, atol=0.01).mean() > 0.99
    assert json.loads((tmp_path / "pose/view.json").read_text())["heading_deg"] == 90
    assert "--at" in run_cli("project", "a.laz", *east, status=2).stderr


def test_index_counts_the_records_of_a_file(tmp_path):
    xyz = sample_boxes(YARD, per_m2=20).xyz
    withheld = np.arange(len(xyz)) % 2 == 0
    view = project(write_las(tmp_path / "a.laz", xyz, withheld=withheld), SENSOR_POSITION, 64)
    index = view.index[view.valid]
    assert not withheld[index].any()
    expected = np.linalg.norm(xyz[index] - SENSOR_POSITION, axis=1)
    np.testing.assert_allclose(view.range_m[view.valid], expected, atol=0.002)
