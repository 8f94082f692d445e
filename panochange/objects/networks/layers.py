"""Layers and tensor operations that the three encoders share."""

import torch
from torch import Tensor, nn


class PointNorm(nn.BatchNorm1d):
    """Batch normalization of the last axis of a tensor of any rank."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.flatten(0, -2)).view(features.shape)


def build_pointwise_layer(in_channels: int, out_channels: int) -> nn.Sequential:
    """Return a linear layer, batch normalization and ReLU, applied to each point."""
    linear = nn.Linear(in_channels, out_channels, bias=False)
    return nn.Sequential(linear, PointNorm(out_channels), nn.ReLU())


def gather_rows(features: Tensor, indices: Tensor) -> Tensor:
    """Return `features[indices]` of (N, C) features, with a faster backward pass than indexing."""
    return features.index_select(0, indices.flatten()).view(*indices.shape, -1)


def max_pool_points(features: Tensor) -> Tensor:
    """Reduce (M, N, C) to (M, C). Pooling is vectorized over channels, unlike `Tensor.max`."""
    image = features[None].permute(0, 3, 1, 2)
    return torch.max_pool2d(image, (1, features.shape[1])).permute(0, 2, 3, 1)[0, :, 0]
