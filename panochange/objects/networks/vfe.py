"""SiamVFE's encoder (Gao et al. 2023, section 3.2): the whole crop as one pillar."""

import torch
from torch import Tensor, nn

from .layers import build_pointwise_layer, max_pool_points


def compute_point_features(clouds: Tensor) -> Tensor:
    """Return (B, N, 12): position, offsets from the centroid and the box center, and color."""
    xyz, rgb = clouds[..., :3], clouds[..., 3:]
    box_center = (xyz.amin(1, keepdim=True) + xyz.amax(1, keepdim=True)) / 2
    return torch.cat([xyz, xyz - xyz.mean(1, keepdim=True), xyz - box_center, rgb], dim=-1)


class VfeEncoder(nn.Module):
    """Maps clouds (B, N, 6) to features (B, 1024)."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = build_pointwise_layer(12, 32), build_pointwise_layer(64, 64)
        # With one pillar, the paper's 1x1 convolution of the pseudo-image is a linear layer.
        self.convolution = build_pointwise_layer(64, 1024)

    def forward(self, clouds: Tensor) -> Tensor:
        points = self.first(compute_point_features(clouds))
        pillar = max_pool_points(points)[:, None].expand_as(points)
        return self.convolution(max_pool_points(self.second(torch.cat([points, pillar], dim=-1))))
