"""Dense matching by a sweep over inverse depth, along each cell's epipolar curve."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from ..features.encoder import Encoding
from .relative_pose import RelativePose

_DEPTH_SAMPLES = 36
# The sweep reaches this many times nearer than the near inliers, within the bounds below.
_SWEEP_MARGIN, _SWEEP_BOUNDS = 6.0, (0.12, 2.2)
_MAX_CORRELATION_ENTRIES = 1 << 22  # per chunk of source cells, which bounds the memory


@dataclass(frozen=True, eq=False)
class DenseMatches:
    """The matches of one image's N cells in another image.

    There are three candidates per cell: the most similar cell on its epipolar curve, the best
    after aggregation over its 3x3 neighborhood, and the one at the depth of its wider context.

    Attributes:
        indices: (3, N) flat indices of the candidates in the other image.
        similarities: (3, N) their cosines; 0 where they are outside the other's valid region.
        is_inside: (3, N) whether they are inside that region.
        depth_angles: (3, N) arctangents of their inverse depths, in radians.
        aggregated_similarities: (2, N) the aggregated scores of the last two candidates.
        mean_similarity: (N,) mean cosine along the curve.
        inside_share: (N,) share of the curve that is inside the other's valid region.
        global_similarity: (N,) best cosine anywhere in the other image.
    """

    indices: torch.Tensor
    similarities: torch.Tensor
    is_inside: torch.Tensor
    depth_angles: torch.Tensor
    aggregated_similarities: torch.Tensor
    mean_similarity: torch.Tensor
    inside_share: torch.Tensor
    global_similarity: torch.Tensor


def match_densely(source: Encoding, target: Encoding, pose: RelativePose) -> DenseMatches:
    """Match each cell of `source` in `target`, whose camera has `pose` relative to the source's."""
    device, grid_shape = source.appearance.device, source.valid_share.shape
    max_angle = math.atan(np.clip(_SWEEP_MARGIN * pose.inverse_depth, *_SWEEP_BOUNDS))
    angles = np.linspace(-0.06 * max_angle, max_angle, _DEPTH_SAMPLES, dtype=np.float32)
    neighbors, is_inside = _sample_epipolar_curves(source, target, pose, np.tan(angles))
    neighbors, is_inside = neighbors.to(device), is_inside.to(device)

    queries, keys = _compute_search_features(source), _compute_search_features(target)
    chunk_size = max(1, _MAX_CORRELATION_ENTRIES // len(keys))
    chunks = []
    for chunk_queries, chunk_neighbors in zip(
        queries.split(chunk_size), neighbors.split(chunk_size), strict=True
    ):
        correlation = chunk_queries @ keys.T
        sampled = correlation.gather(1, chunk_neighbors.flatten(1)).view(chunk_neighbors.shape)
        chunks.append((sampled, correlation.amax(1)))
    sampled, global_similarity = (torch.cat(parts) for parts in zip(*chunks, strict=True))
    volume = sampled.amax(1) * is_inside  # (N, depth samples)
    mean_similarity = volume.sum(1) / is_inside.sum(1).clamp(min=1)

    # Samples outside the target are neutral, so the context can place a cell out of view.
    contrast = (volume - mean_similarity[:, None]) * is_inside
    wraps = source.band.camera.wraps
    local = _aggregate_costs(contrast, grid_shape, 1, wraps)
    peaks = (contrast - contrast.amax(1, keepdim=True)).mul(20).exp() * contrast.relu()
    context = _aggregate_costs(peaks * volume.square(), grid_shape, 3, wraps)
    depths = torch.stack([v.argmax(1) for v in (volume, contrast + 2 * local, context)], 1)

    by_neighbor = depths[:, None].expand(-1, 4, -1)
    best_neighbors = sampled.gather(2, by_neighbor).argmax(1, keepdim=True)
    return DenseMatches(
        neighbors.gather(2, by_neighbor).gather(1, best_neighbors)[:, 0].T,
        volume.gather(1, depths).T,
        is_inside.gather(1, depths).T,
        torch.from_numpy(angles).to(device)[depths].T,
        torch.stack([local.amax(1), context.amax(1)]),
        mean_similarity,
        is_inside.float().mean(1),
        global_similarity,
    )


def _compute_search_features(encoding: Encoding) -> torch.Tensor:
    """Return (N, channels) unit vectors, zero at invalid cells."""
    parts = encoding.layers[1], encoding.appearance, encoding.descriptors
    features = torch.cat([functional.normalize(part, dim=-1) for part in parts], -1)
    is_valid = torch.from_numpy(encoding.valid_share > 0.25).to(features)
    return (features * (is_valid[..., None] / math.sqrt(len(parts)))).flatten(0, 1)


def _sample_epipolar_curves(
    source: Encoding, target: Encoding, pose: RelativePose, inverse_depths: np.ndarray
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the (N, 4, K) target cells around each sample, and (N, K) whether it is valid."""
    camera, (rows, cols) = target.band.camera, target.valid_share.shape
    rays = source.band.camera.compute_rays(source.valid_share.shape).reshape(-1, 1, 3)
    directions = pose.transfer_rays(rays.astype(np.float32), inverse_depths[:, None])
    with np.errstate(divide="ignore", invalid="ignore"):
        x, y = (
            torch.from_numpy(c).nan_to_num(-9, -9, -9)
            for c in camera.project(directions, (rows, cols))
        )
    is_inside = (y > -0.3) & (y < rows + 0.3) & (x > -0.3) & (x < cols + 0.3)
    left, top = ((c.clamp(-2, rows + cols) - 0.5).floor().int() for c in (x, y))
    xs = [c % cols if camera.wraps else c.clamp(0, cols - 1) for c in (left, left + 1)]
    ys = [c.clamp(0, rows - 1) * cols for c in (top, top + 1)]
    neighbors = torch.stack([row + col for row in ys for col in xs], 1).long()
    if (target.valid_share <= 0.25).any():
        nearest = y.clamp(0, rows - 1).long() * cols + x.clamp(0, cols - 1).long()
        is_inside &= torch.from_numpy(target.valid_share > 0.25).flatten()[nearest]
    return neighbors, is_inside


def _aggregate_costs(
    volume: torch.Tensor, grid_shape: tuple[int, ...], radius: int, wraps: bool
) -> torch.Tensor:
    """Average an (N, K) volume over a square of cells, tolerating one depth sample of slant."""
    tolerant = (volume + functional.max_pool1d(volume, 3, 1, 1)) / 2
    grid = tolerant.view(*grid_shape, -1)
    for axis, size in enumerate(grid_shape):
        indices = torch.arange(-radius, size + radius, device=volume.device)
        indices = indices % size if wraps and axis == 1 else indices.clamp(0, size - 1)
        padded = grid.index_select(axis, indices)
        grid = torch.stack([padded.narrow(axis, i, size) for i in range(2 * radius + 1)]).mean(0)
    return grid.flatten(0, 1)
