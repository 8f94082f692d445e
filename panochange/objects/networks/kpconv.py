"""SiamKPConv's encoder (Gao et al. 2023, section 3.3): four stages of kernel point convolutions."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, pad

from .layers import gather_rows, max_pool_points
from .pyramid import KERNEL_POINTS, NeighborGraph, build_pyramid

_LEAKY_RELU_SLOPE = 0.1
_NORM_GROUP_COUNT = 32


class KPConv(nn.Module):
    """Equations 5 to 7, with the sum divided by the number of neighbors (Thomas et al. 2019)."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.kernel = nn.Linear(
            len(KERNEL_POINTS) * in_channels, out_channels
        )  # the W_k, concatenated

    def forward(self, features: Tensor, graph: NeighborGraph) -> Tensor:
        return self.kernel((graph.influence @ gather_rows(features, graph.indices)).flatten(1))


class CloudNorm(nn.Module):
    """Group normalization of each cloud in a stack, independent of the other clouds."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.group_size = max(1, width // _NORM_GROUP_COUNT)
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, features: Tensor, membership: Tensor) -> Tensor:
        def compute_group_mean(values: Tensor) -> Tensor:
            channels = membership @ values / membership.sum(1, keepdim=True)
            groups = channels.view(len(membership), -1, self.group_size).mean(2)
            return groups.repeat_interleave(self.group_size, dim=1)

        centered = torch.addmm(features, membership.T, compute_group_mean(features), alpha=-1)
        scale = self.weight * (compute_group_mean(centered * centered) + 1e-5).rsqrt()
        return torch.addcmul(self.bias, centered, membership.T @ scale)


class Unary(nn.Module):
    """A pointwise linear layer with group_size normalization."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(in_channels, out_channels), CloudNorm(out_channels)

    def forward(self, features: Tensor, membership: Tensor) -> Tensor:
        return self.norm(self.linear(features), membership)


class Bottleneck(nn.Module):
    """A residual block that convolves at a quarter of its width."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        hidden_channels = out_channels // 4
        self.reduce, self.expand = (
            Unary(in_channels, hidden_channels),
            Unary(hidden_channels, out_channels),
        )
        self.convolution, self.norm = (
            KPConv(hidden_channels, hidden_channels),
            CloudNorm(hidden_channels),
        )
        self.shortcut = Unary(in_channels, out_channels) if in_channels != out_channels else None

    def forward(
        self,
        features: Tensor,
        graph: NeighborGraph,
        membership: Tensor,
        source_membership: Tensor | None = None,
    ) -> Tensor:
        """The block is strided if `source_membership`, that of the input's stage, is given."""
        hidden = leaky_relu(
            self.reduce(features, membership if source_membership is None else source_membership),
            _LEAKY_RELU_SLOPE,
        )
        hidden = leaky_relu(
            self.norm(self.convolution(hidden, graph), membership), _LEAKY_RELU_SLOPE
        )
        if source_membership is not None:
            features = max_pool_points(gather_rows(features, graph.indices))
        if self.shortcut is not None:
            features = self.shortcut(features, membership)
        return leaky_relu(features + self.expand(hidden, membership), _LEAKY_RELU_SLOPE)


class KPConvEncoder(nn.Module):
    """Maps clouds (B, N, 6) to features (B, 16 * width), in eleven blocks."""

    def __init__(self, width: int, voxel_m: float, neighbor_counts: Sequence[int]) -> None:
        super().__init__()
        self.voxel_m, self.neighbor_counts = voxel_m, neighbor_counts
        self.convolution, self.norm = KPConv(4, width), CloudNorm(width)
        blocks = [Bottleneck(width, 2 * width)]
        for w in (2 * width, 4 * width, 8 * width):
            blocks += [Bottleneck(w, w), Bottleneck(w, 2 * w), Bottleneck(2 * w, 2 * w)]
        self.blocks = nn.ModuleList(blocks)

    def forward(self, clouds: Tensor) -> Tensor:
        rgb, (stage, *coarser) = build_pyramid(clouds, self.voxel_m, self.neighbor_counts)
        features = self.convolution(pad(rgb, (0, 1), value=1.0), stage.graph)
        features = leaky_relu(self.norm(features, stage.membership), _LEAKY_RELU_SLOPE)
        blocks = iter(self.blocks)
        features = next(blocks)(features, stage.graph, stage.membership)
        for source, level in zip([stage, *coarser], coarser, strict=False):
            features = next(blocks)(
                features, level.strided_graph, level.membership, source.membership
            )
            for _ in range(2):
                features = next(blocks)(features, level.graph, level.membership)
        sizes = coarser[-1].membership.sum(1).long().tolist()
        return torch.stack([cloud.amax(0) for cloud in features.split(sizes)])
