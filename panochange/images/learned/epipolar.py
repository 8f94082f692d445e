"""Per-cell features from dense epipolar matches: similarity, consistency and visibility."""

import math
from dataclasses import replace

import numpy as np
import torch

from ...labels import CLASSES
from ..alignment.dense import DenseMatches, match_densely
from ..alignment.relative_pose import RelativePose
from ..features.encoder import Encoding

EPIPOLAR_CHANNELS = 56
_BACKGROUND_CLASSES = [CLASSES.index(name) for name in ("sky", "ground")]
_MIN_CONFIDENT_SIMILARITY, _MAX_DEPTH_DISAGREEMENT_RAD = 0.35, 0.08
_MIN_CONFIDENT_CELLS, _MAX_DEPTH_CORRECTION = 100, 2.2


def compute_epipolar_features(
    encoding0: Encoding, encoding1: Encoding, pose: RelativePose
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return (rows, cols, EPIPOLAR_CHANNELS) features of t0 and of t1, each on its own grid.

    The order of the channels is part of the weights format.

    Args:
        encoding0: The earlier image.
        encoding1: The later image.
        pose: The pose of t1's camera relative to t0's.
    """
    forward = match_densely(encoding0, encoding1, pose)
    backward = match_densely(encoding1, encoding0, pose.invert())
    inverse_depths = torch.cat(
        [
            _select_confident_inverse_depths(encoding0, forward, backward),
            _select_confident_inverse_depths(encoding1, backward, forward),
        ]
    )
    # In an open street the sparse matches are distant, and understate how near the objects are.
    if len(inverse_depths) >= _MIN_CONFIDENT_CELLS:
        ratio = float(inverse_depths.quantile(0.9)) / max(pose.inverse_depth, 1e-6)
        pose = replace(
            pose, inverse_depth=pose.inverse_depth * min(max(ratio, 1), _MAX_DEPTH_CORRECTION)
        )
    return (
        _describe_matches(encoding0, encoding1, forward, backward, pose),
        _describe_matches(encoding1, encoding0, backward, forward, pose.invert()),
    )


def _select_confident_inverse_depths(
    source: Encoding, forward: DenseMatches, backward: DenseMatches
) -> torch.Tensor:
    """Return the inverse depths of the object cells whose match is mutual and fits its context."""
    is_object = (source.classes[..., _BACKGROUND_CLASSES].sum(2) < 0.5) & (source.valid_share > 0.5)
    angles, cols = forward.depth_angles, is_object.shape[1]
    indices = torch.arange(is_object.size, device=angles.device)
    returned = backward.indices[1][forward.indices[1]]
    distances = (returned // cols - indices // cols).abs() + (
        returned % cols - indices % cols
    ).abs()
    is_confident = torch.from_numpy(is_object).flatten().to(angles.device) & (distances <= 2)
    is_confident &= forward.similarities[1] > _MIN_CONFIDENT_SIMILARITY
    is_confident &= (angles[1] - angles[2]).abs() < _MAX_DEPTH_DISAGREEMENT_RAD
    return angles[1][is_confident].tan()


def _describe_matches(
    source: Encoding,
    target: Encoding,
    forward: DenseMatches,
    backward: DenseMatches,
    pose: RelativePose,
) -> torch.Tensor:
    camera, grid_shape = source.band.camera, source.valid_share.shape
    indices, is_inside = forward.indices, forward.is_inside.float()
    cell_rad = math.radians(camera.span_deg) / grid_shape[1]

    def to_tensor(array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(is_inside).flatten(0, 1)

    def compute_log_distance(rays0: torch.Tensor, rays1: torch.Tensor) -> torch.Tensor:
        return ((rays0 - rays1).norm(dim=-1) / cell_rad).log1p()

    rays = to_tensor(camera.compute_rays(grid_shape))
    target_rays = target.band.camera.compute_rays(target.valid_share.shape) @ pose.rotation.T
    matched_rays = to_tensor(target_rays)[indices]
    cosines = [
        torch.stack([(layer0.flatten(0, 1) * layer1.flatten(0, 1)[i]).sum(1) for i in indices])
        for layer0, layer1 in zip(
            (source.color, *source.layers), (target.color, *target.layers), strict=True
        )
    ]
    matched_classes = to_tensor(target.classes)[indices]
    # A cell that several cells of the target match is seen there at a larger scale.
    incoming_similarity = torch.zeros_like(forward.mean_similarity).scatter_reduce(
        0, backward.indices[1], backward.similarities[1], "amax"
    )
    is_valid = to_tensor(source.valid_share) > 0.5
    typical_similarity = forward.similarities[0][is_valid].median().nan_to_num()
    pair_features = torch.tensor(
        [math.atan(pose.inverse_depth), math.sqrt(pose.support), float(camera.wraps)]
    ).to(rays)
    channels = [
        *(cosine * is_inside for cosine in cosines),
        forward.similarities,
        is_inside[1:],
        forward.depth_angles,
        (forward.depth_angles - forward.depth_angles.roll(1, 0)).abs().sqrt(),
        forward.aggregated_similarities,
        torch.stack([forward.mean_similarity, forward.inside_share, forward.global_similarity]),
        torch.stack([incoming_similarity, forward.global_similarity - forward.similarities[0]]),
        # Uniqueness: whether the matched cell has a better match elsewhere.
        (backward.similarities[0][indices] - forward.similarities) * is_inside,
        backward.similarities[1][indices[1:]] * is_inside[1:],
        # Forward-backward consistency, and the occlusion of the cell by a nearer surface.
        compute_log_distance(rays, rays[backward.indices[:2].gather(1, indices[:2])]),
        backward.depth_angles[1][indices[1:]] - forward.depth_angles[1:],
        compute_log_distance(rays, matched_rays[1:]),
        compute_log_distance(matched_rays[1], matched_rays[2])[None],
        (to_tensor(source.classes) * matched_classes[1]).sum(1)[None],
        matched_classes[2].T,
        torch.stack([rays[:, 2], (rays @ torch.from_numpy(pose.translation).to(rays)).abs()]),
        torch.cat([pair_features, typical_similarity[None]])[:, None].expand(-1, len(rays)),
    ]
    return torch.cat(channels).T.unflatten(0, grid_shape)
