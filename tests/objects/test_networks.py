"""The three networks against reference implementations of their equations."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from panochange.clouds.cloud import Cloud
from panochange.objects.networks.config import RECIPES
from panochange.objects.networks.crops import extract_crop_pair, sample_crop_pair
from panochange.objects.networks.gcn import EdgeConv, GeometryContext
from panochange.objects.networks.kpconv import CloudNorm, KPConv
from panochange.objects.networks.pyramid import (
    KERNEL_POINTS,
    SupportPoints,
    build_pyramid,
    subsample_voxels,
)
from panochange.objects.networks.siamese import build_network, predict_probabilities
from panochange.objects.networks.vfe import compute_point_features
from panochange.objects.scene import IndexedScene


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def randomize_norms(module):
    """Randomize the normalization statistics, with scales of either sign."""
    with torch.no_grad():
        for name, tensor in module.state_dict().items():
            if tensor.ndim == 1:
                tensor.uniform_(0.5 if "var" in name else -1, 2)
    return module.eval()


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("widths", [(12, 16, 16, 16), (12, 32)])
def test_edgeconv_is_the_maximum_of_an_mlp_over_the_nearest_edges(widths, training):
    layer = randomize_norms(EdgeConv(widths, neighbor_count=5)).train(training).double()
    reference, clouds = copy.deepcopy(layer), torch.randn(2, 30, 6).double() + 2
    edges = [
        torch.cat([x_i, x_j - x_i])
        for cloud in clouds
        for x_i in cloud
        for x_j in cloud[(cloud - x_i).norm(dim=1).argsort()[:5]]
    ]
    mlp = torch.nn.Sequential(reference.first, reference.norm, reference.rest, torch.nn.ReLU())
    outputs, expected = layer(clouds), mlp(torch.stack(edges)).view(2, 30, 5, -1).amax(2)
    torch.testing.assert_close(outputs, expected)

    (outputs.square().sum() + expected.square().sum()).backward()
    for actual_parameter, expected_parameter in zip(
        layer.parameters(), reference.parameters(), strict=True
    ):
        torch.testing.assert_close(actual_parameter.grad, expected_parameter.grad)
    torch.testing.assert_close(
        list(layer.buffers())[:2], list(reference.buffers())[:2], atol=0, rtol=1e-2
    )


def test_attention_adds_the_position_and_gates_by_the_mean():
    layer = randomize_norms(GeometryContext(16))
    features, xyz = torch.randn(2, 9, 16), torch.randn(2, 9, 3)
    summed = features[1] + layer.position(xyz[1])
    w1, w2 = layer.gate[0].weight, layer.gate[2].weight
    expected = summed * torch.sigmoid(w2 @ torch.relu(w1 @ summed.mean(0)))
    torch.testing.assert_close(layer(features, xyz)[1], expected)


def test_point_features_hold_centroid_and_box_offsets():
    cloud = torch.tensor([[[0, 0, 0, 1, 1, 1], [0, 0, 0, 1, 1, 1], [6, 0, 3, 0.5, 0, 1]]])
    assert compute_point_features(cloud)[0, 2].tolist() == [6, 0, 3, 4, 0, 2, 3, 0, 1.5, 0.5, 0, 1]


@pytest.mark.parametrize("max_neighbors", [4, 80])
def test_kpconv_matches_the_reference_equations(max_neighbors):
    rng, voxel = np.random.default_rng(0), 0.1
    support, features = rng.random((80, 3)) * 0.7, rng.normal(size=(80, 3)).astype(np.float32)
    centers = support[:20] + 0.03
    layer = KPConv(3, 5)
    w = layer.kernel.weight.detach().numpy().reshape(5, 15, 3)
    graph = SupportPoints(support, voxel, max_neighbors, torch.device("cpu")).build_graph(centers)
    outputs = (layer(torch.from_numpy(features), graph) - layer.kernel.bias).detach()

    for x, output in zip(centers, outputs, strict=True):
        distances = np.linalg.norm(support - x, axis=1)
        neighbors = [i for i in distances.argsort() if distances[i] <= 2.5 * voxel][:max_neighbors]
        total = sum(
            max(0, 1 - np.linalg.norm(support[i] - x - x_k) / (2 * voxel)) * w[:, k] @ features[i]
            for i in neighbors
            for k, x_k in enumerate(KERNEL_POINTS * voxel)
        )
        np.testing.assert_allclose(output, total / len(neighbors), atol=1e-5)


def test_kernel_points_are_in_repulsive_equilibrium():
    shell = KERNEL_POINTS[1:] / np.linalg.norm(KERNEL_POINTS[1])
    offsets = shell[:, None] - shell
    force = (offsets / (np.linalg.norm(offsets, axis=2) + np.eye(14))[..., None] ** 3).sum(axis=1)
    assert np.abs(np.cross(force, shell)).max() < 1e-3


def test_cloud_norm_matches_group_norm_per_cloud():
    norm, features = randomize_norms(CloudNorm(64)), torch.randn(12, 64) * 3 + 5
    membership = torch.tensor([[1.0] * 5 + [0.0] * 7, [0.0] * 5 + [1.0] * 7])
    for cloud_features, result in zip(
        features.split([5, 7]), norm(features, membership).split([5, 7]), strict=True
    ):
        expected = torch.group_norm(cloud_features.T[None], 32, norm.weight, norm.bias)[0].T
        torch.testing.assert_close(result, expected)


def test_pyramid_averages_per_cloud_and_doubles_the_voxel_size():
    points = np.array([[0.1, 0, 0, 1], [0.3, 0, 0, 3], [-0.1, 0, 0, 5], [0.2, 0, 0, 7]])
    means, cloud_indices = subsample_voxels(points, np.array([0, 0, 0, 1]), 0.5)
    np.testing.assert_allclose(means, [[-0.1, 0, 0, 5], [0.2, 0, 0, 2], [0.2, 0, 0, 7]])
    assert cloud_indices.tolist() == [0, 0, 1]
    line = torch.zeros(1, 64, 6)
    line[0, :, 2] = torch.arange(64) + 0.5
    assert [s.membership.sum() for s in build_pyramid(line, 1.0, (5,) * 4)[1]] == [64, 32, 16, 8]


def test_paper_kpconv_has_the_published_widths():
    network = build_network("siam-kpconv", RECIPES["paper"]["siam-kpconv"])
    widths = [block.expand.linear.out_features for block in network.encoder.blocks]
    assert widths == [128, 128, 256, 256, 256, 512, 512, 512, 1024, 1024]
    assert [layer.out_features for layer in network.head[::3]] == [512, 256, 5]


@pytest.mark.parametrize("name", RECIPES["paper"])
def test_prediction_is_invariant_to_point_order_and_batch(name):
    config, rng = replace(RECIPES["paper"][name], point_count=48), np.random.default_rng(0)
    network = build_network(name, config)
    pairs = [tuple(rng.random((2, 48, 6), np.float32) * size) for size in (0.1, 1, 3)]
    batched = predict_probabilities(network, pairs, config)
    single = predict_probabilities(network, [tuple(map(rng.permutation, pairs[1]))], config)
    np.testing.assert_allclose(single[0], batched[1], atol=1e-5)
    assert np.abs(batched[2] - batched[1]).max() > 1e-4
    identical = predict_probabilities(network, [(pair[0], pair[0]) for pair in pairs], config)
    np.testing.assert_allclose(identical[0], identical[2], atol=1e-5)


def test_crops_are_centered_and_precise_at_large_coordinates():
    center = np.array([85_000.0, 437_000.0, 2.0])
    offsets = np.array([[1.1, 1.1, 0.001], [0, 0, 6], [2.9, 0, 0], [2.5, 2.5, 0]])
    rgb = np.full((4, 3), 255, np.uint8)
    scene = IndexedScene(Cloud(center + offsets, rgb), Cloud(center + offsets + 100, rgb))
    cylinder, box = RECIPES["paper"]["siam-vfe"], RECIPES["paper"]["siam-kpconv"]
    np.testing.assert_allclose(
        extract_crop_pair(scene, center, cylinder, True)[0][:, :3], offsets[:3], 1e-6
    )
    pair = extract_crop_pair(scene, center, box, True)
    repeated, dummy_points = sample_crop_pair(pair, box)
    np.testing.assert_allclose(repeated, [[1.1, 1.1, 0.001, 1, 1, 1]] * 2048, 1e-6)
    np.testing.assert_allclose(np.abs(dummy_points[:, :3]).max(axis=0), [1.2, 1.2, 5.5], 0.01)


def test_stratified_sampling_keeps_a_thin_pole_on_dense_ground():
    crop = np.zeros((10_000, 6), np.float32)
    crop[:200, 2] = np.linspace(0.3, 2, 200)
    sample = sample_crop_pair((crop, crop), RECIPES["small"]["siam-vfe"])
    assert (sample[..., 2] > 0).mean() > 0.5
