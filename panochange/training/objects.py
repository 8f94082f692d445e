"""Training of the object networks on the training lists of a point cloud dataset."""

import copy
import hashlib
import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..clouds.io.reading import read_cloud
from ..datasets.shrec import SceneFiles, read_scenes
from ..devices import select_device
from ..errors import PanochangeError
from ..geometry.pose import build_rotation_matrix
from ..io.atomic import StrPath, check_output_path
from ..io.weights import save_weights
from ..labels import SHREC_LABELS, ObjectLabel
from ..metrics import compute_confusion_matrix, score_objects
from ..objects.lists import read_objects
from ..objects.networks.config import RECIPES, SYNTHETIC_VOXEL_M, NetworkConfig
from ..objects.networks.crops import (
    CropPair,
    compute_object_fingerprint,
    extract_crop_pair,
    sample_crop_pair,
)
from ..objects.networks.siamese import SiameseNetwork, build_network, predict_probabilities
from ..objects.scene import IndexedScene
from ..progress import track_progress
from .checkpoints import Checkpoint

logger = logging.getLogger(__name__)

_VALIDATION_STRIDE = 5  # every fifth sample of each class is a validation sample
_TIME_REVERSED_LABELS = {
    ObjectLabel.ADDED: ObjectLabel.REMOVED,
    ObjectLabel.REMOVED: ObjectLabel.ADDED,
}


@dataclass(frozen=True)
class ObjectSample:
    """One labeled object."""

    crops: CropPair
    label: ObjectLabel
    fingerprint: str
    has_color: bool


@dataclass(frozen=True)
class ObjectTrainingResult:
    """The outcome of a run. The validation scores selected the epoch, so they are optimistic."""

    path: Path
    method: str
    training_count: int
    validation_count: int
    epoch: int
    oa: float
    miou: float

    def __str__(self) -> str:
        return (
            f"{self.method}: trained on {self.training_count} objects; epoch {self.epoch} is best "
            f"on the {self.validation_count} validation objects (OA {self.oa:.3f}, "
            f"mIoU {self.miou:.3f}). Wrote {self.path}"
        )


def train_objects(
    root: StrPath,
    method: str,
    output_path: StrPath,
    *,
    recipe: str = "paper",
    epochs: int | None = None,
    seed: int = 0,
    device: str = "auto",
    up: str | None = None,
    unit: str | None = None,
    overwrite: bool = False,
) -> ObjectTrainingResult:
    """Train an object network and write its weights. Repeating the call resumes it.

    A fifth of the training objects is held out to select the epoch. Test lists are never read.

    Args:
        root: A dataset directory in one of SHREC 2023's layouts.
        method: "siam-gcn-gca", "siam-vfe" or "siam-kpconv".
        output_path: The weights file to write.
        recipe: "paper" for the published settings, or "small" for a CPU.
        epochs: The epoch count; by default the recipe's.
        seed: Seeds the initialization, the validation split and the sampling.
        device: A torch device name, or "auto".
        up: The clouds' vertical axis, if it differs from the layout's.
        unit: The unit of the clouds' coordinates, as in `read_cloud`.
        overwrite: Whether to replace existing weights, or another run's checkpoint.
    """
    if method not in RECIPES.get(recipe, ()):
        raise PanochangeError(
            f"`recipe` must be one of {', '.join(RECIPES)} and `method` one of "
            f"{', '.join(RECIPES['paper'])}; got {recipe!r} and {method!r}"
        )
    if seed < 0 or (epochs is not None and epochs < 1):
        raise PanochangeError(
            f"`epochs` must be at least 1 and `seed` at least 0, got {epochs} and {seed}"
        )
    scenes = read_scenes(root, up, unit)
    input_paths = [path for s in scenes for path in (s.t0, s.t1, s.train, s.test) if path]
    check_output_path(output_path, overwrite, input_paths)
    torch_device = select_device(device)

    config = RECIPES[recipe][method]
    config = replace(config, max_epochs=epochs or config.max_epochs)
    if recipe == "paper" and config.voxel_m and scenes[0].up in ("y", "-y"):
        config = replace(config, voxel_m=SYNTHETIC_VOXEL_M)
    if recipe == "paper" and torch_device.type == "cpu":
        logger.info("The recipe 'paper' is meant for a GPU; on a CPU, 'small' takes minutes.")

    samples = read_object_samples(scenes, config)
    training, validation = split_samples(samples, seed)
    if not validation or len({sample.label for sample in training}) < 2:
        raise PanochangeError(
            f"{root}: has {len(samples)} labeled objects in its training lists; "
            f"training needs at least {_VALIDATION_STRIDE}, of two classes or more"
        )
    # A checkpoint stores the hash of these entries, so any addition prevents resuming.
    metadata = {
        "method": method,
        "recipe": recipe,
        "settings": config.serialize(),
        "seed": seed,
        "coloured_share": float(np.mean([sample.has_color for sample in samples])),
        "trained_on": [sample.fingerprint for sample in samples],
    }
    with torch.random.fork_rng(devices=[]):  # preserves the caller's random state
        torch.manual_seed(seed)
        network = build_network(method, config).to(torch_device)
        run_description = {**metadata, "data": _hash_samples(samples)}
        trainer = _Trainer(network, config, seed, output_path, run_description)
        best = trainer.fit(training, validation, overwrite)
    tensors = trainer.best_network.state_dict()
    save_weights(output_path, tensors, {**metadata, "validation": best}, overwrite)
    trainer.checkpoint.remove()
    return ObjectTrainingResult(Path(output_path), method, len(training), len(validation), **best)


def read_object_samples(scenes: list[SceneFiles], config: NetworkConfig) -> list[ObjectSample]:
    """Extract the labeled objects of the training lists, with one scene in memory at a time.

    Args:
        scenes: The dataset's scenes.
        config: Gives the crop's shape and point count.
    """
    lists = [(files, read_objects(files.train)) for files in scenes if files.train]
    for files, objects in lists:
        if objects.labels is None:
            raise PanochangeError(f"{files.train}: has no labels; add a classification column")
    samples = []
    for files, objects in track_progress([pair for pair in lists if pair[1]], "Reading scenes"):
        paths = files.t0, files.t1
        scene = IndexedScene(*(read_cloud(path, files.up, files.unit) for path in paths))
        positions = scene.clouds[0].from_file_units(objects.xyz)
        for position, label in zip(positions, objects.labels or (), strict=True):
            crops = extract_crop_pair(scene, position, config, scene.has_color)
            if label != ObjectLabel.UNKNOWN and any(map(len, crops)):
                fingerprint = compute_object_fingerprint(scene, position)
                samples.append(ObjectSample(crops, label, fingerprint, scene.has_color))
    if skipped_count := sum(len(objects) for _, objects in lists) - len(samples):
        logger.info("Skipped %d objects that have no label or no points", skipped_count)
    return samples


def split_samples(
    samples: list[ObjectSample], seed: int
) -> tuple[list[ObjectSample], list[ObjectSample]]:
    """Return a stratified random split into training (4/5) and validation (1/5) samples."""
    shuffled = [samples[i] for i in np.random.default_rng(seed).permutation(len(samples))]
    training = sorted(shuffled, key=lambda sample: sample.label)
    validation_slice = slice(_VALIDATION_STRIDE - 1, None, _VALIDATION_STRIDE)
    validation = training[validation_slice]
    del training[validation_slice]
    return training, validation


def sample_batch(
    samples: list[ObjectSample], config: NetworkConfig, rng: np.random.Generator
) -> tuple[np.ndarray, list[ObjectLabel]]:
    """Return clouds (B, 2, N, 6) and their labels, by class-balanced sampling with replacement."""
    _, classes, class_sizes = np.unique(
        [sample.label for sample in samples], return_inverse=True, return_counts=True
    )
    probabilities = 1 / class_sizes[classes] / len(class_sizes)
    pairs, labels = [], []
    for index in rng.choice(len(samples), config.batch_size, p=probabilities):
        label = samples[index].label
        pair = sample_crop_pair(samples[index].crops, config, rng if config.augment else None)
        if config.augment:
            transform = build_rotation_matrix(rng.uniform(0, 360)) * (rng.choice([-1, 1]), 1, 1)
            pair[..., :3] = pair[..., :3] @ transform
            if rng.random() < 0.5:
                pair, label = pair[::-1], _TIME_REVERSED_LABELS.get(label, label)
        pairs.append(pair)
        labels.append(label)
    return np.stack(pairs), labels


class _Trainer:
    """A network in training, its best state so far, and their checkpoint."""

    def __init__(
        self,
        network: SiameseNetwork,
        config: NetworkConfig,
        seed: int,
        output_path: StrPath,
        run_description: dict[str, Any],
    ) -> None:
        self.network, self.best_network = network, copy.deepcopy(network)
        self.config, self.seed = config, seed
        self.optimizer = torch.optim.Adam(
            network.parameters(), weight_decay=config.weight_decay, fused=True
        )
        networks = torch.nn.ModuleDict({"latest": network, "best": self.best_network})
        self.checkpoint = Checkpoint(output_path, run_description, networks, self.optimizer)

    def fit(
        self, training: list[ObjectSample], validation: list[ObjectSample], overwrite: bool
    ) -> dict[str, Any]:
        """Train to the last epoch; return the best epoch's `epoch`, `oa` and `miou`."""
        steps_per_epoch = math.ceil(len(training) / self.config.batch_size)
        first_step, best = self.checkpoint.resume(overwrite)
        steps = range(first_step, self.config.max_epochs * steps_per_epoch)
        for step in track_progress(steps, "Training steps"):
            epoch = step // steps_per_epoch
            self._run_step(training, step, epoch)
            if (step + 1) % steps_per_epoch == 0:
                scores = self._score_samples(validation)
                if scores["miou"] >= best.get("miou", 0):
                    best = {"epoch": epoch + 1, **scores}
                    self.best_network.load_state_dict(self.network.state_dict())
                    logger.info("Epoch %d: best validation mIoU, %.3f", epoch + 1, best["miou"])
            self.checkpoint.save(step + 1, best)
        return best

    def _run_step(self, training: list[ObjectSample], step: int, epoch: int) -> None:
        config, device = self.config, next(self.network.parameters()).device
        decay = config.decay_factor ** (epoch // config.decay_interval)
        self.optimizer.param_groups[0]["lr"] = config.learning_rate * decay
        rng = np.random.default_rng([self.seed, 1, step])
        torch.manual_seed(int(rng.integers(2**63)))  # for dropout
        clouds, labels = sample_batch(training, config, rng)
        targets = torch.tensor(list(map(SHREC_LABELS.index, labels)), device=device)
        self.optimizer.zero_grad()
        logits = self.network.train()(torch.from_numpy(clouds).to(device))
        torch.nn.functional.cross_entropy(logits, targets).backward()
        self.optimizer.step()

    def _score_samples(self, samples: list[ObjectSample]) -> dict[str, float]:
        probabilities = predict_probabilities(self.network, [s.crops for s in samples], self.config)
        predicted = [SHREC_LABELS[index] for index in probabilities.argmax(1)]
        scores = score_objects(compute_confusion_matrix([s.label for s in samples], predicted))
        return {"oa": scores.oa, "miou": scores.miou}


def _hash_samples(samples: list[ObjectSample]) -> str:
    digest = hashlib.sha256()
    for sample in samples:
        digest.update(b"".join([sample.label.encode(), *map(bytes, sample.crops)]))
    return digest.hexdigest()
