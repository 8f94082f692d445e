"""The change head and its boundary refiner. Both are symmetric in the order of the dates."""

import re
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ...labels import CLASSES
from ..features.projection import APPEARANCE_CHANNELS
from .correlation import LOCAL_CHANNELS, REDUCED_APPEARANCE_CHANNELS, CorrelationFeatures
from .epipolar import EPIPOLAR_CHANNELS

RECEPTIVE_RADIUS_CELLS = 8
_APPEARANCE_BOTTLENECK = 8  # narrow, so that the head must compare and cannot just find debris
_REFINER_WIDTH, _REFINER_DILATIONS = 16, (1, 2, 4, 1)
_MIN_REFINED_LOGIT, _BLOCK_SIZE = -1.5, 4  # candidates are found in blocks of coarse pixels
_AFFINITY_WINDOW = 9  # pixels of the coarse map: about two cells
_AFFINITY_NOISE_VARIANCE = 0.03
# Attribute name -> key in weights files and checkpoints.
_STORED_KEYS = {
    "appearance_projection": "looks",
    "similarity_norm": "likeness",
    "input_layer": "enter",
    "output_layer": "leave",
    "refiner": "outliner",
}


@dataclass(frozen=True)
class Architecture:
    """The shape of a change head.

    Attributes:
        name: What a weights file calls it.
        uses_pose: Whether it takes epipolar features, and predicts occlusion and depth.
        width: The channel count of its residual blocks.
        dilations: The dilation of each block.
    """

    name: str
    uses_pose: bool
    width: int
    dilations: tuple[int, ...]


LOCAL_ARCHITECTURE = Architecture("local", False, 64, (1, 2, 1, 3, 1))  # of format version 1
EPIPOLAR_ARCHITECTURE = Architecture("epipolar", True, 96, (1, 2, 1, 3, 1))
ARCHITECTURES = {a.name: a for a in (LOCAL_ARCHITECTURE, EPIPOLAR_ARCHITECTURE)}


class ChangeHead(nn.Module):
    """Predicts, for each date, what it shows that the other date lacks."""

    def __init__(self, architecture: Architecture = EPIPOLAR_ARCHITECTURE) -> None:
        super().__init__()
        self.architecture, width, uses_pose = (
            architecture,
            architecture.width,
            architecture.uses_pose,
        )
        similarity_channels = LOCAL_CHANNELS + EPIPOLAR_CHANNELS * uses_pose
        appearance_channels = REDUCED_APPEARANCE_CHANNELS if uses_pose else APPEARANCE_CHANNELS
        self.appearance_projection = nn.Sequential(
            nn.Dropout2d(0.2), nn.Conv2d(appearance_channels, _APPEARANCE_BOTTLENECK, 1)
        )
        self.similarity_norm = nn.BatchNorm2d(similarity_channels, affine=False)
        date_channels = similarity_channels + len(CLASSES) + _APPEARANCE_BOTTLENECK
        self.input_layer = _build_conv_block(2 * date_channels, width, 1)
        self.blocks = nn.ModuleList(
            _build_conv_block(width, width, dilation=d) for d in architecture.dilations
        )
        self.output_layer = nn.Conv2d(width, 6 if uses_pose else 4, 1)
        self.refiner = BoundaryRefiner()
        self.register_state_dict_post_hook(_rename_to_stored_keys)
        self.register_load_state_dict_pre_hook(_rename_from_stored_keys)

    def forward(self, batch: CorrelationFeatures) -> tuple[torch.Tensor, torch.Tensor]:
        """Run the head on a batch of N pairs.

        Returns:
            The change logits (N, 2, 4 * rows, 4 * cols) of each date, and its geometry
            (N, 2, 2, rows, cols): the occlusion logit and the arctangent of the inverse depth.
            An architecture without a pose has no geometry channels.
        """
        similarity, classes, appearance = (
            part.flatten(0, 1).float().contiguous(memory_format=torch.channels_last)
            for part in (batch.similarity, batch.classes, batch.appearance)
        )
        features = torch.cat(
            [self.similarity_norm(similarity), 2 * classes, self.appearance_projection(appearance)],
            1,
        )
        features = self.input_layer(torch.cat([features, swap_dates(features)], 1))
        for block in self.blocks:
            features = features + block(features)
        outputs = self.output_layer(features).float()
        logits = functional.pixel_shuffle(outputs[:, :4], 2)[:, 0].unflatten(0, (-1, 2)) - 2
        return _upsample(logits), outputs[:, 4:].unflatten(0, (-1, 2))


class BoundaryRefiner(nn.Module):
    """Doubles the resolution of each date's logits, and snaps boundaries to that date's edges."""

    def __init__(self) -> None:
        super().__init__()
        self.input_layer = _build_conv_block(7, _REFINER_WIDTH, 4, stride=2)
        self.blocks = nn.ModuleList(
            _build_conv_block(_REFINER_WIDTH, _REFINER_WIDTH, dilation=d)
            for d in _REFINER_DILATIONS
        )
        self.output_layer = nn.Conv2d(_REFINER_WIDTH, 4, 1)
        nn.init.zeros_(self.output_layer.weight)

    def forward(self, logits: torch.Tensor, pixels: torch.Tensor) -> torch.Tensor:
        """Refine (N, 2, h, w) `logits` to (N, 2, 2h, 2w), on uint8 (N, 2, 3, 2h, 2w) `pixels`."""
        colors = pixels.flatten(0, 1) / 64 - 2
        foreground = (2 * logits.detach().logsumexp(1, keepdim=True)).sigmoid()
        affinity = _compute_color_affinity(foreground.repeat_interleave(2, 0), colors)
        upsampled = _upsample(logits.flatten(0, 1)[:, None])
        cues = 2 * torch.cat([(upsampled / 3).tanh(), affinity], 1)
        features = torch.cat([colors, cues, swap_dates(cues)], 1)
        features = self.input_layer(features.contiguous(memory_format=torch.channels_last))
        for block in self.blocks:
            features = features + block(features)
        refined = upsampled + 2 * functional.pixel_shuffle(self.output_layer(features), 2)
        return refined[:, 0].unflatten(0, (-1, 2))

    def refine_candidates(self, logits: torch.Tensor, pixels: torch.Tensor) -> torch.Tensor:
        """Refine one pair as `forward` does, but only around possible changes.

        Elsewhere the logits are interpolated. Most of a street is unchanged, and the refiner is
        the costliest part of the head.
        """
        blocks = functional.max_pool2d(logits.amax(1), _BLOCK_SIZE, ceil_mode=True)
        is_candidate = functional.max_pool2d(blocks, 3, 1, 1)[0] > _MIN_REFINED_LOGIT
        _, labels, boxes, _ = cv2.connectedComponentsWithStats(is_candidate.byte().cpu().numpy())
        refined = _upsample(logits)
        size = refined.shape[-2:]
        fine_labels = torch.from_numpy(labels).to(logits.device)
        for axis in (0, 1):
            fine_labels = fine_labels.repeat_interleave(2 * _BLOCK_SIZE, axis).narrow(
                axis, 0, size[axis]
            )
        for label, (x, y, width, height) in enumerate((boxes[1:, :4] * _BLOCK_SIZE).tolist(), 1):
            fine = np.s_[..., 2 * y : 2 * (y + height), 2 * x : 2 * (x + width)]
            window = self(logits[..., y : y + height, x : x + width], pixels[fine])
            refined[fine] = torch.where(fine_labels[fine] == label, window, refined[fine])
        return refined


def _compute_color_affinity(foreground: torch.Tensor, colors: torch.Tensor) -> torch.Tensor:
    """Return a local linear discriminant: 1 for the foreground's color, -1 for the background's."""
    coarse = functional.avg_pool2d(colors, 2)
    moments = torch.cat(
        [coarse, coarse * foreground, foreground, coarse.square().sum(1, keepdim=True)], 1
    ).contiguous(memory_format=torch.channels_last)
    for size in ((_AFFINITY_WINDOW, 1), (1, _AFFINITY_WINDOW)):
        padding = [side // 2 for side in size]
        moments = functional.avg_pool2d(moments, size, 1, padding, count_include_pad=False)
    mean, weighted_mean, share, mean_square = moments.split([3, 3, 1, 1], 1)
    inside, outside = weighted_mean / (share + 1e-4), (mean - weighted_mean) / (1 - share + 1e-4)
    variance = mean_square - mean.square().sum(1, keepdim=True)
    slope = (inside - outside) * (20 * share * (1 - share)).clamp(max=1)
    slope = slope / (2 * variance + _AFFINITY_NOISE_VARIANCE)
    offset = (slope * (inside + outside) / 2).sum(1, keepdim=True)
    return ((_upsample(slope) * colors).sum(1, keepdim=True) - _upsample(offset)).clamp(-1, 1)


def _build_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, dilation: int = 1, stride: int = 1
) -> nn.Module:
    padding = dilation * ((kernel_size - 1) // 2)
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


def swap_dates(maps: torch.Tensor) -> torch.Tensor:
    """Swap the two dates of each pair, in a batch in which they alternate."""
    return maps.unflatten(0, (-1, 2)).flip(1).flatten(0, 1)


def _upsample(maps: torch.Tensor) -> torch.Tensor:
    return functional.interpolate(maps, scale_factor=2, mode="bilinear")


def _rename_keys(state: dict[str, torch.Tensor], names: dict[str, str]) -> None:
    for key in list(state):
        state[re.sub(r"\w+", lambda match: names.get(match[0], match[0]), key)] = state.pop(key)


def _rename_to_stored_keys(_: nn.Module, state: dict[str, torch.Tensor], *__: Any) -> None:
    _rename_keys(state, _STORED_KEYS)


def _rename_from_stored_keys(_: nn.Module, state: dict[str, torch.Tensor], *__: Any) -> None:
    _rename_keys(state, {stored: name for name, stored in _STORED_KEYS.items()})
