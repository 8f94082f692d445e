"""Matching descriptors: lighting-invariant features minus their local mean."""

import torch
from torch.nn import functional

from ..features.encoder import Encoding

# Matching is quadratic in the cell count, so larger grids are pooled.
_MAX_GRID_SIDE, _POOLED_GRID_SIDE = 80, 73
_LOCAL_MEAN_RADIUS_CELLS = 6


def compute_descriptors(encoding: Encoding) -> torch.Tensor:
    """Return (rows, cols, channels) unit vectors for `encoding`, zero where a cell is invalid."""
    features = encoding.descriptors.permute(2, 0, 1)
    valid = torch.from_numpy(encoding.valid_share > 0.5).to(features)[None]
    if (side := max(features.shape[1:])) > _MAX_GRID_SIDE:
        rows, cols = (max(4, round(n * _POOLED_GRID_SIDE / side)) for n in features.shape[1:])
        features, valid = (
            functional.adaptive_avg_pool2d(x, (rows, cols)) for x in (features, valid)
        )
    features = subtract_local_mean(features, (valid > 0.5).to(features), encoding.band.camera.wraps)
    return functional.normalize(features, dim=0).permute(1, 2, 0).contiguous()


def subtract_local_mean(features: torch.Tensor, valid: torch.Tensor, wraps: bool) -> torch.Tensor:
    """Subtract from each cell the mean of the valid cells near it in its row.

    Args:
        features: (channels, rows, cols).
        valid: (1, rows, cols) of 0 and 1. Invalid cells become zero.
        wraps: Whether the first and last columns are adjacent.
    """
    cols = features.shape[2]
    distances = (torch.arange(cols)[:, None] - torch.arange(cols)).abs()
    if wraps:
        distances = torch.minimum(distances, cols - distances)
    window = (distances <= _LOCAL_MEAN_RADIUS_CELLS).to(features)
    return (features - (features * valid) @ window / (valid @ window + 1e-6)) * valid
