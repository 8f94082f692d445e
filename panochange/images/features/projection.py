"""Linear projections of backbone features, fitted on CamVid."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from ...io.weights import load_weights
from ...labels import CLASSES
from ...weights import CLASSES_WEIGHTS
from .backbones import Backbone

APPEARANCE_CHANNELS, DESCRIPTOR_CHANNELS = 128, 96
# Attribute name -> stored key, which follows the backbone's name in a weights file.
_STORED_KEYS = {
    "mean": "mean",
    "std": "deviation",
    "appearance_basis": "components",
    "descriptor_basis": "steady",
    "classifier.weight": "classifier.weight",
    "classifier.bias": "classifier.bias",
}


class ProjectedFeatures(NamedTuple):
    """Per-cell features, each (..., channels)."""

    standardized: torch.Tensor
    appearance: torch.Tensor  # principal components of the two deeper layers, largest last
    descriptors: torch.Tensor  # lighting-invariant projection of the two shallower layers
    class_logits: torch.Tensor  # in the order of CLASSES


class FeatureProjection(nn.Module):
    """Standardizes and projects the features of a backbone with these layer `channels`."""

    mean: torch.Tensor
    std: torch.Tensor
    appearance_basis: torch.Tensor
    descriptor_basis: torch.Tensor

    def __init__(self, channels: tuple[int, ...]):
        super().__init__()
        self.shallow, self.deep = slice(sum(channels[:2])), slice(channels[0], None)
        self.register_buffer("mean", torch.zeros(sum(channels)))
        self.register_buffer("std", torch.ones(sum(channels)))
        self.register_buffer(
            "appearance_basis", torch.zeros(sum(channels[1:]), APPEARANCE_CHANNELS)
        )
        self.register_buffer(
            "descriptor_basis", torch.zeros(sum(channels[:2]), DESCRIPTOR_CHANNELS)
        )
        self.classifier = nn.Linear(sum(channels[1:]), len(CLASSES))

    def forward(self, features: torch.Tensor) -> ProjectedFeatures:
        """Project (..., sum(channels)) backbone features."""
        standardized = (features - self.mean).div_(self.std)
        shallow, deep = standardized[..., self.shallow], standardized[..., self.deep]
        return ProjectedFeatures(
            standardized,
            deep @ self.appearance_basis,
            shallow @ self.descriptor_basis,
            self.classifier(deep),
        )


def serialize_feature_projection(
    projection: FeatureProjection, backbone: Backbone
) -> dict[str, torch.Tensor]:
    """Return the tensors of `projection` under the keys that a weights file has for `backbone`."""
    state = projection.state_dict()
    return {f"{backbone.name}.{key}": state[name] for name, key in _STORED_KEYS.items()}


def load_feature_projection(backbone: Backbone, path: Path = CLASSES_WEIGHTS) -> FeatureProjection:
    """Return the frozen projection for `backbone` from the weights file at `path`."""
    projection, (tensors, _) = FeatureProjection(backbone.channels), load_weights(path)
    projection.load_state_dict(
        {name: tensors[f"{backbone.name}.{key}"] for name, key in _STORED_KEYS.items()}
    )
    return projection.requires_grad_(False).to(backbone.device)
