"""The shared architecture: one encoder for both dates, and an MLP on the feature difference.

Module attribute names in this package are the tensor names in weights files. Do not rename them.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from ...labels import SHREC_LABELS
from .config import NetworkConfig
from .crops import CropPair, sample_crop_pair
from .gcn import GcnEncoder
from .kpconv import KPConvEncoder
from .vfe import VfeEncoder

_INFERENCE_POINTS_PER_BATCH = 1024  # per date; larger batches are slower on a CPU


class SiameseNetwork(nn.Module):
    """Maps cloud pairs (B, 2, N, 6) to the logits (B, 5) of `SHREC_LABELS`."""

    def __init__(self, encoder: nn.Module, widths: Sequence[int], dropout: float = 0.0) -> None:
        super().__init__()
        self.encoder, self.head = encoder, nn.Sequential()
        for in_channels, out_channels in pairwise(widths):
            self.head.extend([nn.Linear(in_channels, out_channels), nn.ReLU(), nn.Dropout(dropout)])
        self.head.append(nn.Linear(widths[-1], len(SHREC_LABELS)))

    def forward(self, pairs: Tensor) -> Tensor:
        features = self.encoder(pairs.flatten(0, 1))
        return self.head(features[1::2] - features[0::2])


def build_network(name: str, config: NetworkConfig) -> SiameseNetwork:
    """Return the randomly initialized network with the method name `name`."""
    if name == "siam-gcn-gca":
        return SiameseNetwork(GcnEncoder(config.neighbor_counts), (256, 64))
    if name == "siam-vfe":
        return SiameseNetwork(VfeEncoder(), (1024, 64))
    encoder = KPConvEncoder(config.channel_count, config.voxel_m, config.neighbor_counts)
    return SiameseNetwork(encoder, (16 * config.channel_count, 512, 256), dropout=0.5)


@torch.no_grad()
def predict_probabilities(
    network: SiameseNetwork, pairs: Sequence[CropPair], config: NetworkConfig
) -> np.ndarray:
    """Return the probabilities (N, 5) of `SHREC_LABELS`, each row independent of the batch.

    Args:
        network: The network, which is put into evaluation mode.
        pairs: The crops of N objects.
        config: The configuration that the network was built with.
    """
    network.eval()
    device = next(network.parameters()).device
    batch_size = max(1, _INFERENCE_POINTS_PER_BATCH // config.point_count)
    probabilities = np.empty((len(pairs), len(SHREC_LABELS)), np.float32)
    for start in range(0, len(pairs), batch_size):
        rows = slice(start, start + batch_size)
        clouds = np.stack([sample_crop_pair(pair, config) for pair in pairs[rows]])
        probabilities[rows] = network(torch.from_numpy(clouds).to(device)).softmax(1).cpu().numpy()
    return probabilities
