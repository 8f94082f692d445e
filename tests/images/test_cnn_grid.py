"""The stages of the 2015 method, on inputs whose answer is known."""

import numpy as np
import pytest

from panochange import PanochangeError
from panochange.images import cnn_grid
from panochange.labels import CLASSES


def test_grid_features_are_unit_vectors_that_roll_with_a_panorama(simulated_strips):
    network, rgb = cnn_grid.load_network(layer="pool2"), simulated_strips[0][:32, :128]
    features = cnn_grid.grid_features(network, rgb, wraps=True)
    rolled = cnn_grid.grid_features(network, np.roll(rgb, 32, axis=1), wraps=True)
    assert features.shape == (8, 32, 128)
    np.testing.assert_allclose(np.linalg.norm(features, axis=2), 1, atol=1e-5)
    np.testing.assert_allclose(np.roll(features, 8, axis=1), rolled, atol=0.01)


def test_equation_1_copies_each_cells_distance_to_its_pixels():
    a, b = np.float32([[[1, 0], [1, 0]]]), np.float32([[[1, 0], [0, 1]]])
    np.testing.assert_allclose(cnn_grid.grid_distance(a, b, (2, 4)), [[0, 0, 2**0.5, 2**0.5]] * 2)


def test_equation_2_takes_the_larger_superpixel_mean():
    distance, halves, uneven = np.float32([[0, 2, 4, 10]]), [[0, 0, 1, 1]], [[0, 0, 0, 1]]
    actual = cnn_grid.superpixel_maximum(distance, np.array(halves), np.array(uneven))
    assert actual.tolist() == [[2, 2, 7, 10]]


def test_equation_3_needs_both_dates_to_agree():
    sky, ground, wall = np.eye(len(CLASSES))[[CLASSES.index(c) for c in CLASSES[:3]]]
    mixed = (ground + wall) / 2
    before, after = np.array([sky, ground, sky, ground]), np.array([sky, ground, wall, mixed])
    assert cnn_grid.sky_and_ground(before, after).tolist() == [True, True, False, False]


def test_a_superpixel_continues_across_the_seam():
    rgb = np.zeros((40, 120, 3), np.uint8)
    rgb[:, 30:90] = 255
    for wraps in (True, False):
        labels = cnn_grid.superpixels(rgb, wraps)
        assert (labels[20, 5] == labels[20, -5]) == wraps


def test_sky_and_ground_are_found_by_appearance_and_not_by_row(simulated_panoramas, get_detector):
    def get_suppressed_share(top):
        strip = simulated_panoramas[0][top : top + 224]
        stages = get_detector("cnn-grid", layer="pool1").with_stages(strip, strip)[1]
        return stages["Sky and ground at both dates"][150:170, :500].mean()

    assert get_suppressed_share(top=80) < 0.2, "these rows show buildings"
    assert get_suppressed_share(top=170) > 0.7, "these rows show the road"


def test_unknown_layers_and_missing_networks_are_named(tmp_path):
    with pytest.raises(PanochangeError, match="alexnet has pool1, pool2, pool5"):
        cnn_grid.load_network("alexnet", "pool3")
    with pytest.raises(PanochangeError, match="AlexNet could not be loaded"):
        cnn_grid.load_network("alexnet", models=tmp_path)
