"""The network from both dates' voxel features to a map of changed objects on the ground."""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from ....images.learned.network import swap_dates
from .features import FEATURE_COUNT
from .sampling import LEVEL_COUNT

STRIDE = 4  # voxels per output cell, along each axis
_STEM_WIDTH, _FINE_WIDTH, _COARSE_WIDTH, _GROUND_WIDTH = 24, 16, 32, 48


class VolumePrediction(NamedTuple):
    """The outputs for N grids. The last two axes of a map are along the route and away from it.

    Attributes:
        change: (N, L, D) logits that a cell is the center of a changed, stationary object.
        existence: (N, 2, L, D) logits that this object exists at each date.
        size: (N, 3, L, D) its width, and the heights of its changed part's bottom and top; meters.
        centers: (N, 2, 2, L, D) logits, per date, of the center of any stationary object and of a
            person or bicycle.
        occupancy: (N, 2, 3, L, D, levels) logits, per date, of a stationary, a transient and a
            changed surface. They serve only as training targets.
    """

    change: torch.Tensor
    existence: torch.Tensor
    size: torch.Tensor
    centers: torch.Tensor
    occupancy: torch.Tensor


class VolumeNetwork(nn.Module):
    """A small 3-D convolutional network that is symmetric in the order of the dates."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = _build_block(nn.Conv3d(FEATURE_COUNT, _STEM_WIDTH, 2, 2, bias=False))
        self.fine_block = _build_block(
            nn.Conv3d(_STEM_WIDTH, _FINE_WIDTH, (3, 3, 1), padding=(1, 1, 0), bias=False)
        )
        self.downsampling = _build_block(
            nn.Conv3d(2 * _FINE_WIDTH, _COARSE_WIDTH, 2, 2, bias=False)
        )
        self.coarse_blocks = nn.ModuleList(
            _build_block(
                nn.Conv3d(
                    _COARSE_WIDTH, _COARSE_WIDTH, (3, 3, h), padding=(1, 1, h // 2), bias=False
                )
            )
            for h in (3, 1, 3)
        )
        self.comparison = _build_block(nn.Conv3d(3 * _COARSE_WIDTH, _COARSE_WIDTH, 1, bias=False))
        self.occupancy_layer = nn.Conv3d(_COARSE_WIDTH, 3, 1)
        column_width = _COARSE_WIDTH * (LEVEL_COUNT // STRIDE + 1)
        self.projection = _build_block(nn.Conv2d(column_width, _GROUND_WIDTH, 1, bias=False))
        self.ground_blocks = nn.ModuleList(
            _build_block(nn.Conv2d(2 * _GROUND_WIDTH, _GROUND_WIDTH, 3, padding=1, bias=False))
            for _ in range(2)
        )
        self.output_layer = nn.Conv2d(_GROUND_WIDTH, 7, 1)
        for layer in (self.occupancy_layer, self.output_layer):
            nn.init.normal_(layer.weight, std=0.01)

    def forward(self, features: torch.Tensor) -> VolumePrediction:
        """Run on a batch of N results of `compute_features`."""
        volume = features.flatten(0, 1).permute(0, 4, 1, 2, 3).float().sub_(128)
        volume = self.fine_block(self.stem(volume))
        volume = self.downsampling(torch.cat([volume, (volume - swap_dates(volume)).abs()], 1))
        for index, block in enumerate(self.coarse_blocks):
            if index == len(self.coarse_blocks) - 1:
                other = swap_dates(volume)
                volume = volume + self.comparison(
                    torch.cat([volume, other, (volume - other).abs()], 1)
                )
            volume = volume + block(volume)
        columns = torch.cat([volume, volume.amax(-1, keepdim=True)], -1)
        ground = self.projection(columns.permute(0, 2, 3, 4, 1).flatten(3).permute(0, 3, 1, 2))
        for block in self.ground_blocks:
            ground = ground + block(torch.cat([ground, swap_dates(ground)], 1))
        outputs = self.output_layer(ground).unflatten(0, (-1, 2))
        return VolumePrediction(
            outputs[:, :, 0].mean(1) - 4,
            outputs[:, :, 1],
            functional.softplus(outputs[:, :, 2:5].mean(1)),
            outputs[:, :, 5:] - 4,
            self.occupancy_layer(volume).unflatten(0, (-1, 2)) - 4,
        )


def _build_block(convolution: nn.Conv2d | nn.Conv3d) -> nn.Module:
    normalization = nn.BatchNorm3d if isinstance(convolution, nn.Conv3d) else nn.BatchNorm2d
    return nn.Sequential(convolution, normalization(convolution.out_channels), nn.ReLU(True))
