"""Per-cell color histograms. Backbone features are nearly invariant to repainting."""

import numpy as np
import torch
from torch.nn import functional

from ...geometry.raster import resize_image

_SAMPLES_PER_SIDE = 4
_LOG_OFFSET = 20.0  # gray levels; limits the noise of dark pixels
_OPPONENT_AXES = torch.tensor([[0.7, -0.7, 0], [0.4, 0.4, -0.8], [0.12, 0.12, 0.12]])
_CHROMA_CENTERS = torch.tensor([-0.5, -0.2, 0, 0.2, 0.5])
_BIN_CENTERS = torch.cartesian_prod(_CHROMA_CENTERS, _CHROMA_CENTERS, torch.tensor([-0.15, 0.15]))
_BIN_SIGMA = 0.12


def compute_color_histograms(
    rgb: np.ndarray, rows: int, cols: int, device: torch.device
) -> torch.Tensor:
    """Return soft histograms of log-opponent color, after removing the image's median color.

    Args:
        rgb: uint8 (H, W, 3).
        rows: The height of the cell grid.
        cols: Its width.
        device: Where to compute.

    Returns:
        (rows, cols, bins) square roots of the histograms, which are unit vectors.
    """
    samples = resize_image(rgb, (rows * _SAMPLES_PER_SIDE, cols * _SAMPLES_PER_SIDE))
    axes, centers = _OPPONENT_AXES.to(device), _BIN_CENTERS.to(device)
    colors = (torch.tensor(samples, device=device) + _LOG_OFFSET).log() @ axes.T
    colors -= colors[::3, ::3].flatten(0, 1).median(0).values
    logits = (2 * colors @ centers.T - centers.square().sum(1)) / (2 * _BIN_SIGMA**2)
    histograms = functional.avg_pool2d(logits.softmax(-1).permute(2, 0, 1)[None], _SAMPLES_PER_SIDE)
    return histograms[0].permute(1, 2, 0).sqrt()
