"""Frozen pretrained networks that compute features on a grid of cells, at three layers."""

import itertools
import math
from functools import lru_cache, partial
from typing import Any, Protocol

import numpy as np
import torch
from torch.nn import functional

from ...devices import create_autocast_context, has_bfloat16
from ...io.atomic import StrPath
from .pretrained import load_pretrained, normalize_imagenet

# Attention is quadratic in the token count, so large images are processed in overlapping tiles.
_MAX_TILE_CELLS, _MAX_TILE_ROWS, _TILE_OVERLAP_CELLS = 1300, 40, 1
_WRAP_PADDING_CELLS = 2


class Backbone(Protocol):
    """A feature extractor.

    Attributes:
        name: The prefix of its tensors in weights files.
        model_name: Its name in timm.
        cell_size: The side of a cell in input pixels.
        channels: The channel count of each layer, shallowest first.
        device: Where it runs.
    """

    name: str
    model_name: str
    cell_size: int
    channels: tuple[int, ...]
    device: torch.device

    def __call__(self, rgb: np.ndarray, wraps: bool) -> torch.Tensor:
        """Return (N, rows, cols, sum(channels)) features.

        Args:
            rgb: uint8 (N, rows * cell_size, cols * cell_size, 3).
            wraps: Whether the left and right edges of the images join.
        """


class DinoBackbone:
    """DINOv2-S, with the outputs of blocks 4, 8 and 12."""

    name, model_name, cell_size = "dino", "vit_small_patch14_reg4_dinov2.lvd142m", 14
    channels: tuple[int, ...] = (384, 384, 384)

    def __init__(self, device: torch.device, models_directory: StrPath | None = None):
        self.device = device
        self._model: Any = load_pretrained(self.model_name, models_directory).to(device)
        blocks: Any = self._model.blocks
        for layer in blocks.modules() if has_bfloat16(device) else ():
            if isinstance(layer, torch.nn.Linear):
                layer.bfloat16()  # autocast would otherwise convert the weights at every call
        for block in blocks if has_bfloat16(device) and device.type == "cpu" else ():
            block.attn.forward = partial(_attend_per_head, block.attn)
        self._get_position_embedding = lru_cache(8)(self._resample_position_embedding)

    @torch.no_grad()
    def __call__(self, rgb: np.ndarray, wraps: bool) -> torch.Tensor:
        pixels = normalize_imagenet(rgb, self.device)
        patches = self._model.patch_embed.proj(pixels).permute(0, 2, 3, 1)
        batch_size, rows, cols, _ = patches.shape
        tile_count_y = math.ceil(rows / _MAX_TILE_ROWS)
        tile_count_x = math.ceil(cols * math.ceil(rows / tile_count_y) / _MAX_TILE_CELLS)
        features = patches.new_empty(batch_size, rows, cols, sum(self.channels))
        for (ys, y_source, y_target), (xs, x_source, x_target) in itertools.product(
            _split_into_tiles(rows, tile_count_y, False),
            _split_into_tiles(cols, tile_count_x, wraps),
        ):
            tile = self._run_transformer(patches[:, ys][:, :, xs])
            features[:, y_target, x_target] = tile[:, y_source, x_source]
        return features

    def _run_transformer(self, patches: torch.Tensor) -> torch.Tensor:
        batch_size, rows, cols, _ = patches.shape
        prefix = torch.cat([self._model.cls_token, self._model.reg_token], 1)
        tokens = patches.flatten(1, 2) + self._get_position_embedding(rows, cols)
        tokens = torch.cat([prefix.expand(batch_size, -1, -1), tokens], 1)
        layers = []
        for block_count, block in enumerate(self._model.blocks, 1):
            with create_autocast_context(self.device):
                tokens = block(tokens)
            if block_count % 4 == 0:
                layers.append(self._model.norm(tokens[:, prefix.shape[1] :]))
        return torch.cat(layers, -1).unflatten(1, (rows, cols))

    def _resample_position_embedding(self, rows: int, cols: int) -> torch.Tensor:
        from timm.layers import resample_abs_pos_embed

        return resample_abs_pos_embed(self._model.pos_embed, [rows, cols], num_prefix_tokens=0)


class MobileNetBackbone:
    """MobileNetV3-Large, with the feature maps of stride 8, 16 and 32."""

    name, model_name, cell_size = "mobilenet", "mobilenetv3_large_100.ra_in1k", 16
    channels: tuple[int, ...] = (40, 112, 960)

    def __init__(self, device: torch.device, models_directory: StrPath | None = None):
        self.device = device
        model: Any = load_pretrained(self.model_name, models_directory)
        _fold_batch_norms(model)
        self._model = model.to(device, memory_format=torch.channels_last)

    @torch.no_grad()
    def __call__(self, rgb: np.ndarray, wraps: bool) -> torch.Tensor:
        padding = _WRAP_PADDING_CELLS if wraps else 0
        rgb = np.pad(rgb, ((0, 0), (0, 0), (padding * self.cell_size,) * 2, (0, 0)), mode="wrap")
        fine, middle, coarse = self._model.forward_intermediates(
            normalize_imagenet(rgb, self.device), indices=(2, 3, 4), intermediates_only=True
        )
        rows, cols = middle.shape[2:]
        coarse = functional.interpolate(coarse, scale_factor=2, mode="bilinear")[..., :rows, :cols]
        features = torch.cat([functional.avg_pool2d(fine, 2), middle, coarse], 1)
        return features[..., padding : cols - padding].permute(0, 2, 3, 1)


def _fold_batch_norms(model: torch.nn.Module) -> None:
    """Merge each of timm's BatchNormAct2d layers into the convolution before it, in place."""
    for parent in list(model.modules()):
        for (conv_name, conv), (norm_name, norm) in itertools.pairwise(
            list(parent.named_children())
        ):
            if isinstance(conv, torch.nn.Conv2d) and isinstance(norm, torch.nn.BatchNorm2d):
                setattr(parent, conv_name, torch.nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, norm.act)


def _attend_per_head(attention: Any, tokens: torch.Tensor, **_: object) -> torch.Tensor:
    """Evaluate timm's attention module one head at a time, so that the scores stay in cache.

    In bfloat16 on a CPU this is more than twice as fast as torch's fused kernel.
    """
    qkv = attention.qkv(tokens).unflatten(2, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
    queries, keys, values = qkv.flatten(1, 2)
    # Softmax is invariant to centering the keys, and smaller logits are rounded less.
    queries, keys = queries * attention.scale, keys - keys.mean(1, keepdim=True)
    heads = [(q @ k.T).softmax(-1) @ v for q, k, v in zip(queries, keys, values, strict=True)]
    return attention.proj(
        torch.stack(heads).unflatten(0, (len(tokens), -1)).transpose(1, 2).flatten(2)
    )


def _split_into_tiles(
    size: int, tile_count: int, wraps: bool
) -> list[tuple[list[int], slice, slice]]:
    """Return each tile's cell indices, and its non-overlapping part in the tile and the grid."""
    overlap = _TILE_OVERLAP_CELLS if tile_count > 1 else 0
    tiles = []
    for start, stop in itertools.pairwise(size * i // tile_count for i in range(tile_count + 1)):
        indices = [i for i in range(start - overlap, stop + overlap) if wraps or 0 <= i < size]
        source = slice(start - indices[0], stop - indices[0])
        tiles.append(([i % size for i in indices], source, slice(start, stop)))
    return tiles
