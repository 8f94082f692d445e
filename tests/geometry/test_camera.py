"""The camera model and rotations, against values computed by hand."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from panochange import Camera
from panochange.geometry.pose import build_rotation_matrix, compute_euler_angles
from panochange.geometry.raster import ScaledMap, resize_nearest

SHAPE = (300, 400)
seeded = settings(derandomize=True, database=None, deadline=None)
intrinsics = st.tuples(*[st.floats(100, 2000)] * 2, st.floats(-50, 450), st.floats(-50, 350))
cameras = intrinsics.map(lambda values: Camera.from_intrinsics(SHAPE, *values)) | st.builds(
    Camera,
    st.sampled_from(["equirectangular", "cylindrical"]),
    st.just(False),
    top_deg=st.floats(5, 80),
    bottom_deg=st.floats(-80, 0),
    span_deg=st.floats(10, 360),
    center_deg=st.floats(-180, 180),
)


def test_the_sphere_looks_along_y_with_x_a_quarter_width_to_the_right():
    rays = Camera().unproject([4, 6, 4], [2, 2, 0], (4, 8))
    np.testing.assert_allclose(rays, [[0, 1, 0], [1, 0, 0], [0, 0, 1]], atol=1e-9)


@pytest.mark.parametrize(
    ("angles_deg", "vector", "expected"),
    [
        ((90, 0, 0), (0, 1, 0), (1, 0, 0)),
        ((0, 30, 0), (0, 1, 0), (0, 0.75**0.5, 0.5)),
        ((0, 0, 30), (1, 0, 0), (0.75**0.5, 0, -0.5)),
        ((90, 30, 0), (0, 1, 0), (0.75**0.5, 0, 0.5)),
    ],
)
def test_yaw_turns_right_pitch_turns_up_and_roll_lowers_the_right(angles_deg, vector, expected):
    rotation = build_rotation_matrix(*angles_deg)
    np.testing.assert_allclose(rotation @ vector, expected, atol=1e-9)
    assert compute_euler_angles(rotation) == pytest.approx(angles_deg, abs=1e-9)


@seeded
@given(cameras, st.floats(1, 399), st.floats(1, 299), st.floats(0.01, 100))
def test_project_inverts_unproject(camera, x, y, distance):
    projected = camera.project(distance * camera.unproject([x], [y], SHAPE), SHAPE)
    np.testing.assert_allclose(projected, [[x], [y]], atol=1e-5)


@seeded
@given(intrinsics)
def test_intrinsics_are_recovered_at_any_resolution(values):
    camera = Camera.from_intrinsics(SHAPE, *values)
    assert camera.get_intrinsics((600, 800)) == pytest.approx(2 * np.array(values), abs=1e-6)


def test_a_pinhole_camera_follows_its_intrinsics():
    camera = Camera.from_intrinsics(SHAPE, fx=200, fy=100, cx=150, cy=120)
    np.testing.assert_allclose(camera.project(np.array([1.0, 2, 1]), SHAPE), (250, 70))


def test_a_point_behind_a_pinhole_camera_is_outside_the_image():
    vectors = np.array([[0.0, -1, 0], [0.1, -1, 0.1], [1, 0, 0]])
    x, y = Camera.from_perspective(SHAPE).project(vectors, SHAPE)
    assert np.isfinite([x, y]).all()
    assert ((x < 0) | (x > SHAPE[1])).all()


@seeded
@given(st.tuples(st.integers(7, 60), st.integers(9, 60)))
def test_a_scaled_map_counts_the_pixels_of_its_enlargement(shape):
    mask = np.random.default_rng(0).random((7, 9)) > 0.5
    assert ScaledMap(mask, shape).count_nonzero() == resize_nearest(mask, shape).sum()
