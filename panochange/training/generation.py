"""Generation of training samples, in worker processes if the backbone runs on a GPU."""

import itertools
import multiprocessing
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import torch

from ..devices import select_device
from ..images.learned.method import load_encoder
from ..images.settings import Settings
from ..progress import track_progress
from .cutouts import read_camvid_cutouts
from .samples import Sample, SampleBuilder
from .sources import SampleSource

_MAX_WORKERS = 16


@dataclass(frozen=True)
class SampleGenerator:
    """Everything besides a source that determines its samples.

    Attributes:
        settings: The method, the device and the directory of backbones.
        projection_path: The weights file with the feature projection.
        uses_pose: Whether samples have epipolar features.
        cutouts_root: The CamVid directory that objects are cut from, if any.
        seed: Seeds each source, together with its index.
    """

    settings: Settings
    projection_path: Path
    uses_pose: bool
    cutouts_root: Path | None
    seed: int

    def generate(self, sources: Sequence[SampleSource]) -> dict[SampleSource, list[Sample]]:
        """Return the samples of each of `sources`."""
        results = track_progress(self._map_sources(sources), "Generating samples", len(sources))
        try:
            return dict(zip(sources, results, strict=True))
        finally:
            _load_builder.cache_clear()

    def _map_sources(self, sources: Sequence[SampleSource]) -> Iterator[list[Sample]]:
        if select_device(self.settings.device).type == "cpu":
            yield from itertools.starmap(self._generate_source, enumerate(sources))
            return
        # Rendering and augmentation run on the CPU, and one process could not keep a GPU busy.
        worker_count = min(_MAX_WORKERS, os.cpu_count() or 1)
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(worker_count, context, _limit_threads) as pool:
            yield from pool.map(self._generate_source, range(len(sources)), sources)

    def _generate_source(self, index: int, source: SampleSource) -> list[Sample]:
        cutouts = read_camvid_cutouts(self.cutouts_root) if self.cutouts_root else []
        rng = np.random.default_rng([self.seed, index])
        return list(source.generate_samples(_load_builder(self), cutouts, rng))


@cache
def _load_builder(generator: SampleGenerator) -> SampleBuilder:
    encoder = load_encoder(generator.settings, generator.projection_path)
    return SampleBuilder(encoder, generator.uses_pose)


def _limit_threads() -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
