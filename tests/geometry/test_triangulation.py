import numpy as np
import pytest

from panochange.geometry.triangulation import compute_ray_depths, triangulate_rays


def test_the_depths_of_a_3_4_5_triangle_are_signed():
    rays0, rays1 = np.array([[0, 1.0], [0, -1]]), np.array([-0.6, 0.8])
    depths = compute_ray_depths(rays0, rays1, np.array([3.0, 0]))
    assert depths == pytest.approx(np.array([[4, -4], [5, 5]]))


def test_perpendicular_rays_override_wrong_ranges():
    origins, rays = np.array([[2.0, 0], [0, 3]]), np.array([[0, 1.0], [1, 0]])
    sigmas_m, ranges_m = np.array([0.1, 0.2]), np.full(2, 9.0)
    position, covariance = triangulate_rays(origins, rays, sigmas_m, ranges_m, np.full(2, 1e3))
    assert position == pytest.approx([2, 3], abs=1e-4)
    assert covariance == pytest.approx(np.diag([0.01, 0.04]), abs=1e-6)


def test_one_ray_takes_its_range_and_its_uncertainty():
    arguments = [[1.0, 1]], [[0, 1.0]], [0.1], [7.0], [2.0]
    position, covariance = triangulate_rays(*map(np.array, arguments))
    assert position == pytest.approx([1, 8])
    assert covariance == pytest.approx(np.diag([0.01, 4]))
