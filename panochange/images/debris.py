"""The debris class: a logistic regression on the appearance features of each cell."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from ..io.atomic import StrPath
from ..io.weights import load_weights
from ..weights import WEIGHTS_DIRECTORY

if TYPE_CHECKING:
    import torch

    from .features.encoder import Encoding

DEBRIS_WEIGHTS = WEIGHTS_DIRECTORY / "debris.safetensors"


@dataclass(frozen=True, eq=False)
class DebrisClassifier:
    """The coefficients for one backbone.

    Attributes:
        weight: (channels,) float32, applied to `Encoding.appearance`.
        bias: A float32 scalar.
    """

    weight: torch.Tensor
    bias: torch.Tensor

    @classmethod
    def load(cls, backbone_name: str, path: StrPath = DEBRIS_WEIGHTS) -> Self:
        """Read the coefficients that a weights file holds for a backbone."""
        tensors, _ = load_weights(path)
        return cls(tensors[f"{backbone_name}.weight"], tensors[f"{backbone_name}.bias"])

    def get_tensors(self, backbone_name: str) -> dict[str, torch.Tensor]:
        """Return the coefficients under the keys that `load` reads."""
        return {f"{backbone_name}.weight": self.weight, f"{backbone_name}.bias": self.bias}

    def predict(self, appearance: torch.Tensor) -> np.ndarray:
        """Return the (...,) float32 probability of debris for (..., channels) features."""
        logits = appearance.float() @ self.weight.to(appearance.device)
        return (logits.cpu() + self.bias).sigmoid().numpy()

    def compute_class_probabilities(self, encoding: Encoding) -> np.ndarray:
        """Return the (rows, columns, len(ALL_CLASSES)) probabilities of an encoding's cells."""
        debris = self.predict(encoding.appearance)[..., None]
        return np.concatenate([encoding.classes * (1 - debris), debris], axis=2)
