"""The optimization loop and the loss of the change head."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from timm.optim import Muon
from torch.nn import functional

from ..devices import create_autocast_context
from ..images.learned.correlation import PIXELS_PER_CELL, CorrelationFeatures
from ..images.learned.network import ChangeHead
from ..progress import track_progress
from .checkpoints import Checkpoint
from .samples import Sample

# The relative frequency in a batch of each `Sample.source` that is present.
SOURCE_SHARES = {"labeled": 0.55, "also": 0.2, "simulated": 0.24, "synthetic": 0.2, "drive": 0.14}
_CROP_CELLS = (16, 32)
_WARMUP_SHARE = 0.1
_REFINER_LOSS_WEIGHT, _OCCLUSION_LOSS_WEIGHT, _DEPTH_LOSS_WEIGHT = 0.5, 0.3, 1.0
_SMALL_REGION_WEIGHT, _SMALL_REGION_WINDOW_PX = 5, 16
_REFINER_WINDOW_CELLS = 8


def create_optimizer(model: torch.nn.Module) -> torch.optim.Optimizer:
    """Return Muon for the kernels of `model`, with its AdamW fallback for the other parameters."""
    groups: list[dict[str, Any]] = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "nesterov": True},
        {"params": [p for p in model.parameters() if p.ndim <= 1]},
    ]
    return Muon(
        groups, momentum=0.9, weight_decay=0.05, ns_coefficients="original", betas=(0.9, 0.999)
    )


def fit_head(
    head: ChangeHead,
    optimizer: torch.optim.Optimizer,
    samples: Sequence[Sample],
    steps: range,
    *,
    batch_size: int,
    learning_rate: float,
    seed: int,
    checkpoint: Checkpoint,
) -> None:
    """Train `head` in place on random crops. The last step's weights are kept.

    Args:
        head: The model, on the device to train on.
        optimizer: From `create_optimizer`.
        samples: The training samples.
        steps: The remaining step indices; its end is the total step count.
        batch_size: Crops per step.
        learning_rate: The peak of the warmup and cosine schedule.
        seed: Seeds each step, together with the step index.
        checkpoint: Where progress is saved.
    """
    device, sources = next(head.parameters()).device, [sample.source for sample in samples]
    counts = {source: sources.count(source) for source in SOURCE_SHARES}
    probabilities = np.array([SOURCE_SHARES[source] / counts[source] for source in sources])
    rows, cols = np.min([_CROP_CELLS, *(s.geometry.shape[2:] for s in samples)], axis=0)
    head.train()
    for step in track_progress(steps, "Training"):
        rng = np.random.default_rng([seed, step])
        torch.manual_seed(int(rng.integers(2**31)))
        indices = rng.choice(len(samples), batch_size, p=probabilities / probabilities.sum())
        batch = [samples[index] for index in indices.tolist()]
        crops = [_crop_sample(sample, rows, cols, rng) for sample in batch]
        tensors = [torch.stack(parts).to(device) for parts in zip(*crops, strict=True)]
        *inputs, targets, geometry = (
            torch.cat([tensor[::2], tensor[1::2].flip(-1)]) for tensor in tensors
        )
        is_union = torch.tensor([s.is_union for s in batch[::2] + batch[1::2]], device=device)
        optimizer.zero_grad()
        compute_loss(
            head, CorrelationFeatures(*inputs), targets / 255, geometry.float(), is_union
        ).backward()
        warmup = (step + 1) / (_WARMUP_SHARE * steps.stop)
        decay = (1 + math.cos(math.pi * step / steps.stop)) / 2
        for group in optimizer.param_groups:
            group["lr"] = learning_rate * min(warmup, decay)
        optimizer.step()
        checkpoint.save(step + 1)
    head.eval()


def compute_loss(
    head: ChangeHead,
    features: CorrelationFeatures,
    targets: torch.Tensor,
    geometry: torch.Tensor,
    is_union: torch.Tensor,
) -> torch.Tensor:
    """Return the loss of a batch. The other arguments are stacked as `Sample` describes them."""
    with create_autocast_context(targets.device):
        logits, predicted_geometry = head(features)
        windows = _select_boundary_windows(targets)
        window_logits, window_pixels, window_targets = (
            _crop_windows(maps, windows, geometry.shape[-1])
            for maps in (logits, features.pixels, targets)
        )
        refined = head.refiner(window_logits, window_pixels).float()
    coarse_targets = functional.avg_pool2d(targets.flatten(0, 1), 2).unflatten(0, (-1, 2))
    loss = _compute_change_loss(logits, coarse_targets, is_union)
    loss += _REFINER_LOSS_WEIGHT * _compute_change_loss(refined, window_targets, is_union)
    if not head.architecture.uses_pose:
        return loss
    hidden, depth_angle, occlusion_weight, depth_weight = geometry.unbind(2)
    occlusion_loss = functional.binary_cross_entropy_with_logits(
        predicted_geometry[:, :, 0], hidden, occlusion_weight
    )
    depth_loss = ((predicted_geometry[:, :, 1] - depth_angle).abs() * depth_weight).mean()
    return loss + _OCCLUSION_LOSS_WEIGHT * occlusion_loss + _DEPTH_LOSS_WEIGHT * depth_loss


def _compute_change_loss(
    logits: torch.Tensor, targets: torch.Tensor, is_union: torch.Tensor
) -> torch.Tensor:
    """Return cross-entropy plus soft Dice loss."""
    is_union = is_union[:, None, None, None]
    logits = torch.where(is_union, logits.logsumexp(1, keepdim=True), logits)
    changed, weight = targets.unbind(2)
    # Weight positive pixels by up to 1 + _SMALL_REGION_WEIGHT where they are locally rare.
    grid_shape = [max(1, side // _SMALL_REGION_WINDOW_PX) for side in changed.shape[2:]]
    density = functional.adaptive_avg_pool2d(changed, (grid_shape[0], grid_shape[1]))
    density = functional.interpolate(density, changed.shape[2:], mode="bilinear")
    positive_weight = 1 + _SMALL_REGION_WEIGHT * (1 - 2 * density).relu() ** 2
    loss = functional.binary_cross_entropy_with_logits(
        logits, changed, weight, pos_weight=positive_weight
    )
    # The two label types have very different positive rates, so each has its own Dice term.
    for subset in (is_union, ~is_union):
        predicted, expected = logits.sigmoid() * weight * subset, changed * weight * subset
        dice = (2 * (predicted * changed).sum() + 1) / (predicted.sum() + expected.sum() + 1)
        loss = loss + (1 - dice) / 2
    return loss


def _select_boundary_windows(targets: torch.Tensor) -> list[tuple[int, int, int]]:
    """Return the top, left and side in cells of one window per sample, likely on a boundary.

    The refiner runs only on these windows, since full resolution is the costly part of a step.
    """
    changed = functional.avg_pool2d(targets[:, :, 0], PIXELS_PER_CELL).amax(1)
    side = min(_REFINER_WINDOW_CELLS, *changed.shape[1:])
    share = functional.avg_pool2d(changed, side, 1)
    indices = torch.multinomial((share * (1 - share)).flatten(1).clamp(min=1e-3), 1)
    corners = (divmod(index, share.shape[2]) for index in indices[:, 0].tolist())
    return [(top, left, side) for top, left in corners]


def _crop_windows(
    maps: torch.Tensor, windows: list[tuple[int, int, int]], cols: int
) -> torch.Tensor:
    scale = maps.shape[-1] // cols
    return torch.stack(
        [
            sample.narrow(-2, top * scale, side * scale).narrow(-1, left * scale, side * scale)
            for sample, (top, left, side) in zip(maps, windows, strict=True)
        ]
    )


def _crop_sample(
    sample: Sample, rows: int, cols: int, rng: np.random.Generator
) -> list[torch.Tensor]:
    row_count, col_count = sample.geometry.shape[2:]
    top = int(rng.integers(row_count - rows + 1))
    left = int(rng.integers(col_count if sample.wraps else col_count - cols + 1))
    crops = []
    for tensor in map(torch.from_numpy, (*sample.features, sample.targets, sample.geometry)):
        scale = tensor.shape[-1] // col_count
        band = tensor.narrow(-2, top * scale, rows * scale)
        crop = band[..., left * scale : (left + cols) * scale]
        if (overhang := left + cols - col_count) > 0:
            crop = torch.cat([crop, band[..., : overhang * scale]], -1)
        crops.append(crop)
    return crops
