"""Input and training settings of the object networks. Imports no heavy library."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

# Key in a weights file's `settings` -> field of `NetworkConfig`.
_STORED_KEYS = {
    "points": "point_count",
    "batch": "batch_size",
    "epochs": "max_epochs",
    "learning_rate": "learning_rate",
    "decay": "decay_factor",
    "decay_every": "decay_interval",
    "weight_decay": "weight_decay",
    "reach_m": "crop_radius_m",
    "box_height_m": "box_height_m",
    "by_height": "stratify_by_height",
    "augment": "augment",
    "neighbours": "neighbor_counts",
    "voxel_m": "voxel_m",
    "width": "channel_count",
}


@dataclass(frozen=True)
class NetworkConfig:
    """The settings of one network, which are stored with its weights.

    Attributes:
        point_count: Points sampled from each date's crop.
        batch_size: Objects per training step.
        max_epochs: Epochs to train; validation selects the best one.
        learning_rate: Adam's initial learning rate.
        decay_factor: Multiplies the learning rate every `decay_interval` epochs.
        decay_interval: See `decay_factor`.
        weight_decay: Adam's weight decay.
        crop_radius_m: The radius of a cylindrical crop, or half the side of a box.
        box_height_m: The height of a box crop; None for a cylinder of unlimited height.
        stratify_by_height: Whether to sample height layers equally, which thins the ground.
        augment: Whether to rotate, mirror, resample and swap the dates during training.
        neighbor_counts: The maximum neighbor count in each stage.
        voxel_m: The voxel size of the first stage of `siam-kpconv`.
        channel_count: The channels of the first block of `siam-kpconv`.
    """

    point_count: int
    batch_size: int
    max_epochs: int
    learning_rate: float = 1e-3
    decay_factor: float = 0.1
    decay_interval: int = 15
    weight_decay: float = 0.0
    crop_radius_m: float = 3.0
    box_height_m: float | None = None
    stratify_by_height: bool = False
    augment: bool = False
    neighbor_counts: tuple[int, ...] = ()
    voxel_m: float = 0.0
    channel_count: int = 0

    def __post_init__(self) -> None:
        # These values come from a weights file and determine the memory use.
        if not (
            0 < self.point_count <= 65_536
            and all(0 < count <= min(self.point_count, 64) for count in self.neighbor_counts)
            and self.channel_count <= 256
            and self.crop_radius_m < 50
        ):
            raise ValueError(f"network settings out of range: {self}")

    def serialize(self) -> dict[str, Any]:
        """Return the `settings` entry of a weights file."""
        return {key: getattr(self, field) for key, field in _STORED_KEYS.items()}

    @classmethod
    def deserialize(cls, settings: Mapping[str, Any]) -> Self:
        """Build a configuration from the `settings` entry of a weights file."""
        return cls(**{field: settings[key] for key, field in _STORED_KEYS.items()})


# The first two networks' learning rate is negligible after 60 epochs; their authors ran longer.
_PAPER_CONFIGS = {
    "siam-gcn-gca": NetworkConfig(4096, batch_size=16, max_epochs=60, neighbor_counts=(20, 20)),
    "siam-vfe": NetworkConfig(16384, batch_size=32, max_epochs=60),
    "siam-kpconv": NetworkConfig(
        2048,
        batch_size=1,
        max_epochs=350,
        learning_rate=1e-2,
        decay_factor=0.95,
        decay_interval=4,
        weight_decay=1e-6,
        crop_radius_m=1.2,
        box_height_m=11.0,
        neighbor_counts=(7, 13, 20, 23),
        voxel_m=0.015,
        channel_count=64,
    ),
}
SYNTHETIC_VOXEL_M = 0.02  # the paper's value for SHREC's synthetic set

# The narrow crop excludes adjacent objects: a few hundred samples are too few to learn that.
_SMALL_CONFIG = NetworkConfig(
    128,
    batch_size=8,
    max_epochs=30,
    decay_factor=0.9,
    decay_interval=1,
    crop_radius_m=0.5,
    box_height_m=11.0,
    stratify_by_height=True,
    augment=True,
)

RECIPES = {
    "paper": _PAPER_CONFIGS,
    "small": {
        "siam-gcn-gca": replace(
            _SMALL_CONFIG, point_count=96, neighbor_counts=(8, 8), learning_rate=2e-3
        ),
        "siam-vfe": replace(
            _SMALL_CONFIG, batch_size=16, max_epochs=150, decay_interval=5, learning_rate=3e-3
        ),
        "siam-kpconv": replace(
            _SMALL_CONFIG, neighbor_counts=(10, 10, 10, 10), voxel_m=0.1, channel_count=32
        ),
    },
}
