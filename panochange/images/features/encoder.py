"""Encoding of an image band into features and class probabilities on a grid of cells."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from ...geometry.camera import Shape
from ...geometry.raster import resize_image
from ..cropping import ImageBand
from .backbones import Backbone
from .color import compute_color_histograms
from .projection import FeatureProjection

_IMAGENET_MEAN_RGB = (124, 116, 104)
_MIN_GRID_SIDE = 4


@dataclass(frozen=True, eq=False)
class Encoding:
    """The per-cell features of one image.

    Attributes:
        band: The encoded part of the image.
        layers: Three backbone layers as (rows, cols, channels) unit vectors, shallowest first.
        color: (rows, cols, bins) unit vectors from color histograms.
        appearance: (rows, cols, APPEARANCE_CHANNELS) principal components.
        descriptors: (rows, cols, DESCRIPTOR_CHANNELS) lighting-invariant features for matching.
        classes: (rows, cols, len(CLASSES)) probabilities.
        valid_share: (rows, cols) share of each cell's pixels that are valid.
    """

    band: ImageBand
    layers: tuple[torch.Tensor, ...]
    color: torch.Tensor
    appearance: torch.Tensor
    descriptors: torch.Tensor
    classes: np.ndarray
    valid_share: np.ndarray


@dataclass(frozen=True)
class Encoder:
    """A backbone and the projection of its features."""

    backbone: Backbone
    projection: FeatureProjection

    def __call__(self, bands: Sequence[ImageBand], widths: Sequence[int]) -> list[Encoding]:
        """Encode each band at about its width in pixels. A GPU batches bands of one shape."""
        is_cpu = self.backbone.device.type == "cpu"
        batches = itertools.groupby(
            zip(bands, widths, strict=True),
            lambda item: (item[1], item[0].rgb.shape, item[0].camera, is_cpu and object()),
        )
        return [
            encoding
            for (width, *_), batch in batches
            for encoding in self._encode_batch([band for band, _ in batch], width)
        ]

    def _compute_grid_shape(self, shape: Shape, width: int) -> tuple[int, int]:
        cols = width / self.backbone.cell_size
        rows = cols * shape[0] / shape[1]
        return max(_MIN_GRID_SIDE, round(rows)), max(_MIN_GRID_SIDE, round(cols))

    @torch.no_grad()
    def _encode_batch(self, bands: list[ImageBand], width: int) -> list[Encoding]:
        rows, cols = self._compute_grid_shape(bands[0].rgb.shape, width)
        shape = rows * self.backbone.cell_size, cols * self.backbone.cell_size
        images = np.stack([resize_image(_fill_invalid_pixels(band), shape) for band in bands])
        features = self.projection(self.backbone(images, bands[0].camera.wraps))
        layers = [
            layer / (layer.norm(dim=-1, keepdim=True) + 1e-6)
            for layer in features.standardized.split(list(self.backbone.channels), dim=-1)
        ]
        classes = features.class_logits.softmax(-1).cpu().numpy()
        return [
            Encoding(
                band,
                tuple(layer[index] for layer in layers),
                compute_color_histograms(band.rgb, rows, cols, self.backbone.device),
                features.appearance[index],
                features.descriptors[index],
                classes[index],
                compute_cell_coverage(band.valid, rows, cols),
            )
            for index, band in enumerate(bands)
        ]


def compute_cell_coverage(mask: np.ndarray, rows: int, cols: int) -> np.ndarray:
    """Return the float32 (rows, cols) share of each cell that a bool (H, W) mask covers."""
    if mask.all():
        return np.ones((rows, cols), np.float32)
    coverage = cv2.resize(mask * np.uint8(255), (cols, rows), interpolation=cv2.INTER_AREA)
    return coverage / np.float32(255)


def _fill_invalid_pixels(band: ImageBand) -> np.ndarray:
    """Replace invalid pixels with a neutral color, so they do not affect other cells' features."""
    if band.valid.all():
        return band.rgb
    neutral = np.full_like(band.rgb, _IMAGENET_MEAN_RGB)
    return cv2.copyTo(band.rgb, band.valid.view(np.uint8), neutral)
