"""`python -m panochange.training.volume FILE` trains the volume network, and writes its weights."""

import argparse
import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ...io.weights import save_weights
from ...progress import track_progress
from ...survey.locating.volume.network import VolumeNetwork, VolumePrediction
from ..loop import create_optimizer
from .samples import Sample, draw_sample, generate_streets
from .streets import simulate_street

logger = logging.getLogger(__name__)

_FIRST_SEED = 5001  # the benchmarks use lower seeds
# Small grids have more objects per voxel. The last steps adapt the network to a wider context.
_GRID_SHAPES, _FINAL_GRID_SHAPES, _FINAL_SHARE = ((56, 40), (48, 48)), ((72, 72),), 0.06
_BATCH_SIZE = 4
_LEARNING_RATE = 0.012
_WARMUP_SHARE, _DECAY_SHARE = 0.02, 0.7
_POSITIVE_WEIGHT = 2.0
_LOG_STEP_COUNT = 100


def compute_losses(prediction: VolumePrediction, target: Any) -> torch.Tensor:
    """Return the weighted loss of each network output, for a `Sample` of batched tensors."""

    def compute_entropy(logits: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        entropy = functional.binary_cross_entropy_with_logits(logits, values, reduction="none")
        return entropy * (1 + _POSITIVE_WEIGHT * values)

    peaks = target.change[:, None].square()
    existence = functional.binary_cross_entropy_with_logits(
        prediction.existence, target.existence, reduction="none"
    )
    size = functional.smooth_l1_loss(prediction.size, target.size, reduction="none", beta=0.2)
    return torch.stack(
        [
            (compute_entropy(prediction.change, target.change) * target.weight).mean(),
            0.5 * (existence * peaks).mean(),
            0.3 * (size * peaks).mean(),
            compute_entropy(prediction.centers, target.centers).mean(),
            2 * compute_entropy(prediction.occupancy, target.occupancy).mean(),
        ]
    )


def fit_network(network: VolumeNetwork, paths: list[Path], step_count: int, seed: int = 0) -> None:
    """Train `network` in place on the streets in `paths`."""
    rng, optimizer = np.random.default_rng(seed), create_optimizer(network)
    streets = generate_streets(paths, rng)
    network.train()
    total = torch.zeros(len(VolumePrediction._fields))
    for step in track_progress(range(step_count), "Training"):
        share = (step + 0.5) / step_count
        for group in optimizer.param_groups:
            group["lr"] = _LEARNING_RATE * min(share / _WARMUP_SHARE, 1, (1 - share) / _DECAY_SHARE)
        shapes = _FINAL_GRID_SHAPES if share > 1 - _FINAL_SHARE else _GRID_SHAPES
        shape = shapes[step % len(shapes)]
        samples = [draw_sample(*next(streets), shape, rng) for _ in range(_BATCH_SIZE)]
        fields = zip(*samples, strict=True)
        batch: Any = Sample._make(torch.from_numpy(np.stack(field)) for field in fields)
        losses = compute_losses(network(batch.features), batch)
        optimizer.zero_grad()
        losses.sum().backward()
        optimizer.step()
        total += losses.detach()
        if (step + 1) % _LOG_STEP_COUNT == 0:
            logger.info("Step %d: losses %s", step + 1, (total / _LOG_STEP_COUNT).numpy().round(4))
            total.zero_()
    network.eval()


def train_network(path: Path, cache_directory: Path, street_count: int, step_count: int) -> None:
    """Simulate the streets that `cache_directory` lacks, train, and write the weights to `path`."""
    paths = [cache_directory / f"{_FIRST_SEED + index}.npz" for index in range(street_count)]
    for street_path in track_progress(paths, "Simulating"):
        if not street_path.exists():
            simulate_street(street_path, int(street_path.stem))
    torch.manual_seed(0)
    network = VolumeNetwork()
    fit_network(network, paths, step_count)
    metadata = {"method": "volume", "streets": street_count, "steps": step_count}
    save_weights(path, network.state_dict(), metadata, overwrite=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--streets", type=int, default=39)
    parser.add_argument("--steps", type=int, default=2800)
    parser.add_argument("--cache", type=Path, help="Keep the simulated streets here.")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO)
    with tempfile.TemporaryDirectory() as temporary_directory:
        cache_directory = arguments.cache or Path(temporary_directory)
        train_network(arguments.path, cache_directory, arguments.streets, arguments.steps)
