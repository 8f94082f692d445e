"""SiamGCN-GCA's encoder (Gao et al. 2023, section 3.1): dynamic EdgeConvs with attention."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from .layers import PointNorm, build_pointwise_layer, gather_rows, max_pool_points

_REDUCTION_RATIO = 4


class EdgeConv(nn.Module):
    """x'_i = max over j of MLP([x_i, x_j - x_i]), over the k-NN graph in feature space.

    `widths` are the MLP's layer widths; the first is twice the input channels (Wang et al. 2019).
    """

    def __init__(self, widths: Sequence[int], neighbor_count: int) -> None:
        super().__init__()
        self.neighbor_count = neighbor_count
        self.first = nn.Linear(widths[0], widths[1], bias=False)
        self.norm, self.rest = PointNorm(widths[1]), nn.Sequential()
        for in_channels, out_channels in pairwise(widths[1:]):
            self.rest.extend(
                [nn.ReLU(), nn.Linear(in_channels, out_channels, False), PointNorm(out_channels)]
            )

    def forward(self, features: Tensor) -> Tensor:
        batch_size, point_count, _ = features.shape
        # W [x_i, x_j - x_i] = (W_1 - W_2) x_i + W_2 x_j: computed per point, not per edge.
        w_1, w_2 = self.first.weight.chunk(2, dim=1)
        points, indices = features.flatten(0, 1), self._find_neighbors(features)
        center_term, neighbor_term = points @ (w_1 - w_2).T, points @ w_2.T
        if len(self.rest):
            aggregated = max_pool_points(
                self.rest(self.norm(center_term[:, None] + gather_rows(neighbor_term, indices)))
            )
        else:
            aggregated = self._aggregate_without_edges(center_term, neighbor_term, indices)
        # ReLU commutes with the maximum, and is cheaper after it.
        return aggregated.relu().view(batch_size, point_count, -1)

    def _aggregate_without_edges(
        self, center_term: Tensor, neighbor_term: Tensor, indices: Tensor
    ) -> Tensor:
        """Return max_j norm(center_i + neighbor_j) without the edge tensor, which takes 10 GB."""
        mean, variance = self.norm.get_buffer("running_mean"), self.norm.get_buffer("running_var")
        if self.training:
            neighbor_mean, neighbor_mean_square = (
                embedding_bag(indices, v, mode="mean") for v in (neighbor_term, neighbor_term**2)
            )
            running_mean, running_variance = mean, variance
            mean = (center_term + neighbor_mean).mean(0)
            variance = (
                (center_term * (center_term + 2 * neighbor_mean) + neighbor_mean_square).mean(0)
                - mean**2
            ).clamp(min=0)
            running_mean.lerp_(mean.detach(), 0.1)
            running_variance.lerp_(variance.detach(), 0.1)
        scale = self.norm.weight * (variance + self.norm.eps).rsqrt()
        aggregated = embedding_bag(indices, neighbor_term * scale, mode="max")
        return (center_term - mean) * scale + aggregated + self.norm.bias

    @torch.no_grad()
    def _find_neighbors(self, features: Tensor) -> Tensor:
        """Return (B * N, k) indices into the flattened batch, per cloud to bound the memory."""
        indices = []
        for cloud_index, cloud in enumerate(features):
            similarity = torch.addmm(cloud.square().sum(1), cloud, cloud.T, beta=-0.5)
            indices.append(
                similarity.topk(self.neighbor_count, sorted=False)[1] + cloud_index * len(cloud)
            )
        return torch.cat(indices)


class GeometryContext(nn.Module):
    """Adds an embedding of each point's position (eq. 3), then gates the channels (eq. 4)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.position = nn.Sequential(
            build_pointwise_layer(3, width // 2), nn.Linear(width // 2, width)
        )
        self.gate = nn.Sequential(
            nn.Linear(width, width // _REDUCTION_RATIO, bias=False),
            nn.ReLU(),
            nn.Linear(width // _REDUCTION_RATIO, width, bias=False),
            nn.Sigmoid(),
        )

    def forward(self, features: Tensor, xyz: Tensor) -> Tensor:
        features = features + self.position(xyz)
        return features * self.gate(features.mean(1, keepdim=True))


class GcnEncoder(nn.Module):
    """Maps clouds (B, N, 6) to features (B, 256)."""

    def __init__(self, neighbor_counts: Sequence[int]) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(
            [
                EdgeConv((12, 64, 64, 64), neighbor_counts[0]),
                EdgeConv((128, 256), neighbor_counts[1]),
            ]
        )
        self.attentions = nn.ModuleList([GeometryContext(64), GeometryContext(256)])

    def forward(self, clouds: Tensor) -> Tensor:
        features = clouds
        for convolution, attention in zip(self.convolutions, self.attentions, strict=True):
            features = attention(convolution(features), clouds[..., :3])
        return max_pool_points(features)
