"""Training and cross-validation of `accurate` and `fast`."""

import copy
import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..datasets.fingerprints import compute_pair_fingerprint, is_in_training_set
from ..datasets.folds import assign_folds
from ..datasets.image_pairs import ImagePair, read_image_pairs
from ..errors import PanochangeError
from ..geometry.raster import resize_nearest
from ..images.detector import DETAIL_WIDTH, Detector
from ..images.features.pretrained import MODEL_SHA256
from ..images.features.projection import serialize_feature_projection
from ..images.learned.correlation import LOCAL_CHANNELS
from ..images.learned.method import load_encoder, load_head
from ..images.learned.network import LOCAL_ARCHITECTURE, ChangeHead
from ..images.reading import read_photo
from ..images.settings import Settings, get_weights_path
from ..io.atomic import StrPath, check_output_path
from ..io.images import IMAGE_SUFFIXES
from ..io.weights import load_weights, read_weights_metadata, save_weights
from ..metrics import PixelCounts, count_pixel_outcomes, score_pixels
from ..progress import track_progress
from ..weights import CLASSES_WEIGHTS
from .checkpoints import Checkpoint
from .generation import SampleGenerator
from .loop import create_optimizer, fit_head
from .samples import Sample
from .sources import DriveSource, PairSource, PhotoSource, SampleSource, StreetSource

logger = logging.getLogger(__name__)

_LEARNING_RATE, _FINE_TUNING_LEARNING_RATE = 1e-2, 2e-3
# A short run or a large dataset gets fewer variants of each pair, to bound time and memory.
_MIN_CROPS_PER_SAMPLE, _MAX_PAIR_SAMPLES = 4, 3000
_DRIVE_WINDOW = 5  # a frame is paired with up to this many frames, itself included


@dataclass(frozen=True)
class HeadTrainingConfig:
    """How a head is trained. `Settings` gives the method, the device and any initial weights.

    Attributes:
        steps: The number of optimizer steps.
        seed: Seeds the initialization, the augmentation and the batches.
        fine_tune: Whether to start from the shipped weights.
        also: Labeled datasets that every fold trains on and none scores.
        polarity: The color of change in the masks; inferred if None.
        batch_size: Crops per step.
        drives: Directories of consecutive frames of an unchanged scene; each subdirectory is
            another drive.
        photos: Directories of unlabeled street photos.
        cutouts: The CamVid directory, whose objects are inserted into the training images.
        streets: The number of simulated streets.
        variants: Augmented samples per labeled pair; a quarter per photo and drive frame.
    """

    steps: int = 1000
    seed: int = 0
    fine_tune: bool = False
    also: tuple[StrPath, ...] = ()
    polarity: str | None = None
    batch_size: int = 12
    drives: tuple[StrPath, ...] = ()
    photos: tuple[StrPath, ...] = ()
    cutouts: StrPath | None = None
    streets: int = 0
    variants: int = 16

    def __post_init__(self) -> None:
        for name, minimum in (
            ("steps", 1),
            ("seed", 0),
            ("batch_size", 2),
            ("streets", 0),
            ("variants", 1),
        ):
            if (value := getattr(self, name)) < minimum:
                raise PanochangeError(f"`{name}` must be at least {minimum}, got {value}")


@dataclass(frozen=True)
class CrossValidation:
    """The pixel `counts` of each pair, from the model that did not train on its fold."""

    method: str
    counts: dict[ImagePair, PixelCounts]
    folds: dict[ImagePair, int]

    def __str__(self) -> str:
        lines = [f"{self.method}: mean F1 per pair, at the default threshold and the last step"]
        for subset in dict.fromkeys(pair.subset for pair in self.counts):
            pairs = [pair for pair in self.counts if pair.subset == subset]
            for fold in sorted({self.folds[pair] for pair in pairs}):
                counts = [self.counts[pair] for pair in pairs if self.folds[pair] == fold]
                lines.append(f"  {subset}, fold {fold}: {score_pixels(counts).f1:.3f}")
            scores = score_pixels([self.counts[pair] for pair in pairs])
            lines.append(
                f"{subset}, {len(pairs)} pairs: F1 {scores.f1:.3f} (95 % interval "
                f"{scores.f1_ci95[0]:.3f} to {scores.f1_ci95[1]:.3f}), precision "
                f"{scores.precision:.3f}, recall {scores.recall:.3f}, IoU {scores.iou:.3f}"
            )
        return "\n".join(lines)


def train_images(
    root: StrPath,
    output_path: StrPath,
    settings: Settings,
    config: HeadTrainingConfig,
    overwrite: bool = False,
) -> str:
    """Train a head and write its weights. The same call resumes after an interruption.

    Args:
        root: A dataset of labeled pairs.
        output_path: The weights file to write.
        settings: The method, the device and any initial weights.
        config: The data and the schedule.
        overwrite: Whether an existing file, or another run's checkpoint, may be replaced.

    Returns:
        A one-line summary.
    """
    check_output_path(output_path, overwrite, [settings.weights] if settings.weights else [])
    pairs = read_image_pairs(root, config.polarity, split="train")
    HeadTrainer(pairs, settings, config).train(pairs, Path(output_path), overwrite)
    return f"{settings.method}: trained on {len(pairs)} pairs. Wrote {output_path}"


def cross_validate(
    root: StrPath,
    output_directory: StrPath,
    settings: Settings,
    config: HeadTrainingConfig,
    overwrite: bool = False,
) -> CrossValidation:
    """Score each fold with a head trained on the others.

    Args:
        root: A dataset of labeled pairs.
        output_directory: Where each fold's weights are written.
        settings: The method and the device.
        config: The data and the schedule.
        overwrite: Whether the weights of another run may be replaced.
    """
    pairs = read_image_pairs(root, config.polarity, split="train")
    folds = dict(zip(pairs, assign_folds([pair.fold for pair in pairs]), strict=True))
    if len(set(folds.values())) < 2:
        raise PanochangeError(f"{root}: has only one fold; cross-validation needs more pairs")
    trainer, counts = HeadTrainer(pairs, settings, config), {}
    always_seen = trainer.list_fingerprints([])
    for pair in pairs:
        if is_in_training_set(trainer.fingerprints[pair], always_seen):
            raise PanochangeError(
                f"{pair.t0}: would be trained on in every fold; "
                "omit `fine_tune`, `weights` or `also`"
            )
    for fold in sorted(set(folds.values())):
        logger.info("Fold %d", fold)
        path = Path(output_directory) / f"fold-{fold}.safetensors"
        training_pairs = [pair for pair in pairs if folds[pair] != fold]
        run = trainer.compute_run_digest(training_pairs)
        if not path.exists() or read_weights_metadata(path).get("run") != run:
            trainer.train(training_pairs, path, overwrite)
        detector = Detector(weights=path, device=settings.device, models=settings.models)
        for pair in track_progress([pair for pair in pairs if folds[pair] == fold], "Scoring"):
            changed, valid = pair.read_ground_truth()
            mask = resize_nearest(detector(pair.t0, pair.t1).mask, changed.shape)
            counts[pair] = count_pixel_outcomes(mask[valid], changed[valid])
    return CrossValidation(settings.method, counts, folds)


class HeadTrainer:
    """Trains heads on subsets of `pairs`, and generates their samples only once."""

    def __init__(self, pairs: Sequence[ImagePair], settings: Settings, config: HeadTrainingConfig):
        self._pairs, self._settings, self._config = pairs, settings, config
        self._extra_pairs = [
            p for root in config.also for p in read_image_pairs(root, split="train")
        ]
        self._unlabeled_sources = _list_unlabeled_sources(config)
        self._is_fine_tuning = bool(settings.weights or config.fine_tune)
        self._initial_path = get_weights_path(settings) if self._is_fine_tuning else CLASSES_WEIGHTS
        torch.manual_seed(config.seed)
        self._initial_head, self._inherited_fingerprints = (
            load_head(self._initial_path) if self._is_fine_tuning else (ChangeHead(), ())
        )
        self._encoder = load_encoder(settings, self._initial_path)
        self._samples: dict[bool, dict[SampleSource, list[Sample]]] = {}

    @cached_property
    def fingerprints(self) -> dict[ImagePair, str]:
        """The perceptual fingerprint of every labeled pair."""
        return {
            pair: compute_pair_fingerprint(
                *(read_photo(path, width=DETAIL_WIDTH).rgb for path in (pair.t0, pair.t1))
            )
            for pair in track_progress([*self._pairs, *self._extra_pairs], "Reading pairs")
        }

    def list_fingerprints(self, pairs: Sequence[ImagePair]) -> list[str]:
        """Return the fingerprints of everything that a head trained on `pairs` has seen."""
        trained = (self.fingerprints[pair] for pair in (*pairs, *self._extra_pairs))
        return sorted({*self._inherited_fingerprints, *trained})

    def compute_run_digest(self, pairs: Sequence[ImagePair]) -> str:
        """Return a digest of the files, the settings and the initial weights for `pairs`."""
        digest = hashlib.sha256(repr((self._settings.method, self._serialize_config())).encode())
        for pair in (*pairs, *self._extra_pairs):
            for path in (pair.t0, pair.t1, pair.mask):
                digest.update(path.read_bytes() + pair.polarity.encode())
        digest.update(self._initial_path.read_bytes())
        return digest.hexdigest()

    def get_samples(self, pairs: Sequence[ImagePair], uses_pose: bool = True) -> list[Sample]:
        """Return the samples for training on `pairs`, with epipolar features if `uses_pose`."""
        if uses_pose not in self._samples:
            config, pair_count = self._config, len(self._pairs) + len(self._extra_pairs)
            total = min(
                config.steps * config.batch_size // _MIN_CROPS_PER_SAMPLE, _MAX_PAIR_SAMPLES
            )
            count = int(np.clip(total // pair_count, 1, config.variants))
            sources: list[SampleSource] = [
                *self._unlabeled_sources,
                *(PairSource(pair, "labeled", count) for pair in self._pairs),
                *(PairSource(pair, "also", count) for pair in self._extra_pairs),
            ]
            cutouts = Path(config.cutouts) if config.cutouts else None
            self._samples[uses_pose] = SampleGenerator(
                self._settings, self._initial_path, uses_pose, cutouts, config.seed
            ).generate(sources)
        excluded = set(self._pairs) - set(pairs)
        return [
            sample
            for source, samples in self._samples[uses_pose].items()
            if not (isinstance(source, PairSource) and source.pair in excluded)
            for sample in samples
        ]

    def train(self, pairs: Sequence[ImagePair], output_path: Path, overwrite: bool) -> None:
        """Train a head on `pairs`, and write it to `output_path`; see `train_images`."""
        check_output_path(output_path, overwrite)
        backbone, config, run = self._encoder.backbone, self._config, self.compute_run_digest(pairs)
        is_format_1 = not overwrite and _is_local_checkpoint(Path(f"{output_path}.checkpoint"))
        head = ChangeHead(LOCAL_ARCHITECTURE) if is_format_1 else copy.deepcopy(self._initial_head)
        optimizer = create_optimizer(head.to(backbone.device))
        is_local = head.architecture == LOCAL_ARCHITECTURE
        identity = {"run": run} | ({} if is_local else {"architecture": head.architecture.name})
        checkpoint = Checkpoint(output_path, identity, head, optimizer)
        if is_format_1 and config.fine_tune and not self._settings.weights:
            # Its digest covers the weights that format version 1 shipped, so it cannot be checked.
            checkpoint.run_digest = read_weights_metadata(checkpoint.path)["run"]
        first_step, _ = checkpoint.resume(overwrite)
        checkpoint.save(first_step)  # fails early if the directory is not writable
        fit_head(
            head,
            optimizer,
            self.get_samples(pairs, head.architecture.uses_pose),
            range(first_step, config.steps),
            batch_size=config.batch_size,
            learning_rate=_FINE_TUNING_LEARNING_RATE if self._is_fine_tuning else _LEARNING_RATE,
            seed=config.seed,
            checkpoint=checkpoint,
        )
        tensors = {f"head.{key}": tensor for key, tensor in head.state_dict().items()}
        tensors |= serialize_feature_projection(self._encoder.projection, backbone)
        metadata = {
            "format_version": 1 if is_local else 2,
            "method": self._settings.method,
            "architecture": head.architecture.name,
            "backbone": backbone.model_name,
            "backbone_sha256": MODEL_SHA256[backbone.model_name],
            "recipe": self._serialize_config(),
            "run": run,
            "data": sorted({pair.subset for pair in (*pairs, *self._extra_pairs)}),
            "trained_on": self.list_fingerprints(pairs),
        }
        save_weights(output_path, tensors, metadata, overwrite)
        checkpoint.remove()

    def _serialize_config(self) -> dict[str, Any]:
        """The keys and their order enter the run digest, so newer keys are omitted if unset."""
        config = self._config
        later_keys = {
            "batch_size": config.batch_size != HeadTrainingConfig.batch_size and config.batch_size,
            "drives": sum(isinstance(source, DriveSource) for source in self._unlabeled_sources),
            "photos": sum(isinstance(source, PhotoSource) for source in self._unlabeled_sources),
            "cutouts": bool(config.cutouts),
            "streets": config.streets,
            "variants": config.variants != HeadTrainingConfig.variants and config.variants,
        }
        return {
            "steps": config.steps,
            "seed": config.seed,
            "fine_tune": self._is_fine_tuning,
            "also": len(self._extra_pairs),
            "polarity": config.polarity,
            **{key: value for key, value in later_keys.items() if value},
        }


def _is_local_checkpoint(path: Path) -> bool:
    """Return whether `path` is a checkpoint of the architecture of format version 1."""
    if not path.exists():
        return False
    mean = load_weights(path)[0].get("model/likeness.running_mean")
    return mean is not None and len(mean) == LOCAL_CHANNELS


def _list_unlabeled_sources(config: HeadTrainingConfig) -> list[SampleSource]:
    sources: list[SampleSource] = [StreetSource(index) for index in range(config.streets)]
    count = max(1, config.variants // 4)
    for root in config.photos:
        sources += [PhotoSource(path, count) for paths in _list_images(root) for path in paths]
    for root in config.drives:
        for paths in _list_images(root):
            starts = range(len(paths) - 1)
            sources += [DriveSource(tuple(paths[i : i + _DRIVE_WINDOW]), count) for i in starts]
    return sources


def _list_images(root: StrPath) -> list[list[Path]]:
    """Return the images of each directory under `root`, in name order."""
    directories: dict[Path, list[Path]] = {}
    for path in sorted(Path(root).rglob("[!.]*")):
        if path.suffix.lower() in IMAGE_SUFFIXES:
            directories.setdefault(path.parent, []).append(path)
    if not directories:
        raise PanochangeError(f"{root}: is not a directory of images; check the path")
    return list(directories.values())
