"""Compares pairs, from image files to result directories, in threads or on a Dask cluster."""

import math
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from itertools import batched, chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..errors import PanochangeError
from ..geometry.camera import Camera
from ..images.detector import Detector
from ..images.fingerprint import compute_model_digest, compute_settings_digest
from ..images.reading import Photo
from ..images.settings import Settings
from ..io.atomic import write_file_atomically
from ..io.images import get_oriented_shape, open_image, write_image
from ..labels import TRANSIENT_CLASSES
from ..registry import METHODS
from ..results.alignment import Alignment
from ..results.change_map import ChangeMap
from . import store
from .export import replace_paths_with_names
from .inputs.frames import MANIFEST, DriveFrame
from .locating.views import CLASS_MAP_NAMES
from .pairing import PairCandidates
from .report import write_outlines
from .store import PairResult
from .tasks import WORKER_DIED, map_in_threads, run_tasks

if TYPE_CHECKING:
    from distributed import Client

_MAX_RESULT_PIXELS = 1536 * 768
_MAX_RESULT_BYTES = 950_000
_SCORE_LEVELS = 64  # from zero to the threshold; more precision would dominate a result's size
_DECODING_THREADS_PER_PAIR = 2
_CACHED_PHOTO_COUNT = 10  # the frames of about four consecutive pairs
_PAIRS_PER_CLUSTER_TASK = 8  # consecutive pairs share frames, which a worker encodes once
PATH_SETTINGS = ("weights", "mask", "models")

_detector_lock = threading.Lock()


class PairJob(NamedTuple):
    """A pair to compare, and where its result goes."""

    pair: PairCandidates
    result_directory: Path
    result_width: int | None  # None selects the largest width that stays under 1 MB
    model_digest: str


class _JobState(NamedTuple):
    """A job between two stages. The stages pass a failed job on unchanged."""

    job: PairJob
    result: PairResult
    input_hashes: list[str]
    t0: Photo | None = None
    candidates: dict[int, Photo] | None = None  # the readable ones, by index
    change: ChangeMap | None = None
    class_maps: tuple[np.ndarray | None, ...] = ()


class PairComparer:
    """Runs jobs with one detector. Frames that consecutive pairs share are processed once."""

    def __init__(self, settings: Settings) -> None:
        self.detector = Detector(**vars(settings))
        self._photos = OrderedDict[tuple[DriveFrame, str], Future[Photo]]()
        self._photos_lock = threading.Lock()

    def compare_pair(self, job: PairJob) -> PairResult:
        """Compare one pair and store its result. Only a write error raises."""
        [state] = self._detect_batch([self._load_pair(job)])
        return _save_result(state)[1]

    def compare_pairs(self, jobs: Iterable[PairJob]) -> Iterator[tuple[PairJob, PairResult]]:
        """Run `compare_pair` on each job, while other threads decode and write."""
        batch_size = self.detector.batch_size
        spec = METHODS.get(self.detector.settings.method)
        is_concurrent = batch_size == 1 and spec is not None and spec.is_thread_safe
        loaded = map_in_threads(self._load_pair, jobs, _DECODING_THREADS_PER_PAIR * batch_size)
        batches = batched(loaded, batch_size, strict=False)
        if not is_concurrent:
            detected = map(self._detect_batch, batches)
            yield from map_in_threads(_save_result, chain.from_iterable(detected), batch_size)
            return
        with _split_torch_threads() as thread_count:
            states = chain.from_iterable(map_in_threads(self._detect_batch, batches, thread_count))
            yield from map_in_threads(_save_result, states, batch_size)

    def _read_photo(self, frame: DriveFrame) -> Photo:
        """Return the same `Photo` for a recently read file, so that its encoding is reused."""
        key, future = (frame, store.get_file_stamp(frame.path)), Future[Photo]()
        with self._photos_lock:
            cached = self._photos.setdefault(key, future)
            self._photos.move_to_end(key)
            if len(self._photos) > _CACHED_PHOTO_COUNT:
                self._photos.popitem(last=False)
        if cached is future:
            try:
                future.set_result(self.detector.read(frame.path, _get_calibrated_camera(frame)))
            except Exception as error:
                future.set_exception(error)
        return cached.result()

    def _load_pair(self, job: PairJob) -> _JobState:
        """Decode a job's frames. It fails if the earlier frame or the nearest candidate does."""
        pair = job.pair
        state = _JobState(job, PairResult(model_digest=job.model_digest), store.hash_inputs(pair))
        try:
            t0, candidates = (
                self._read_photo(pair.before),
                {0: self._read_photo(pair.candidates[0])},
            )
        except Exception as error:
            return _fail_job(state, error)
        errors = []
        for index, frame in enumerate(pair.candidates[1:], 1):
            try:
                candidates[index] = self._read_photo(frame)
            except Exception as error:
                errors.append((index, replace_paths_with_names(_format_error(error), frame)))
        result = replace(state.result, candidate_errors=tuple(errors))
        return state._replace(result=result, t0=t0, candidates=candidates)

    def _select_partner(self, t0: Photo, candidates: dict[int, Photo]) -> int:
        """Return the best match's index, or 0, the nearest, if nothing matches."""
        confidences = {0: 0.0}
        for index, photo in candidates.items() if len(candidates) > 1 else ():
            try:
                [alignment] = self.detector.match(t0, [photo])
            except PanochangeError:  # such as another aspect ratio; comparing reports it
                continue
            confidences[index] = alignment.confidence * alignment.matched
        return max(confidences, key=confidences.__getitem__)

    def _detect_batch(self, states: Sequence[_JobState]) -> list[_JobState]:
        photos, partner_indices = [], {}
        try:
            for index, state in enumerate(states):
                if state.t0 and state.candidates:
                    partner_indices[index] = self._select_partner(state.t0, state.candidates)
                    photos.append((state.t0, state.candidates[partner_indices[index]]))
            changes = self.detector.batch(photos)
            class_maps = [tuple(map(self.detector.classify, pair)) for pair in photos]
        except Exception as error:  # a custom method may raise anything
            if len(states) == 1:
                return [_fail_job(states[0], error)]
            return [detected for state in states for detected in self._detect_batch([state])]
        detected = list(states)
        for (index, partner_index), change, maps in zip(
            partner_indices.items(), changes, class_maps, strict=True
        ):
            result = self._summarize_change(states[index].result, change)
            detected[index] = states[index]._replace(
                result=replace(result, partner_index=partner_index),
                t0=None,
                candidates=None,
                change=change,
                class_maps=maps,
            )
        return detected

    def _summarize_change(self, result: PairResult, change: ChangeMap) -> PairResult:
        lasting = [r for r in change.regions if r.class_name not in TRANSIENT_CLASSES]
        largest = next(iter(lasting or change.regions), None)
        # A custom method may run without any matching.
        has_confidence = self.detector.aligns or change.alignment != Alignment()
        return replace(
            result,
            matched=bool(change.alignment.matched),
            confidence=float(change.alignment.confidence) if has_confidence else None,
            yaw_deg=float(change.alignment.yaw_deg) if self.detector.aligns else None,
            changed_share=change.changed_share,
            valid_share=change.valid_share,
            share_by_class={name: float(share) for name, share in change.share_by_class.items()},
            region_count=len(change.regions),
            largest_bearing_deg=largest.bearing_deg if largest else None,
        )


def compare_on_cluster(
    client: Client, settings: Settings, jobs: Sequence[PairJob]
) -> Iterator[tuple[PairJob, PairResult]]:
    """Yield each job with its result as it finishes. The workers must see the same paths."""
    function = partial(_compare_on_worker, settings, compute_settings_digest(settings))
    for job, result in run_tasks(function, jobs, client, batch_size=_PAIRS_PER_CLUSTER_TASK):
        yield job, result or PairResult(error=WORKER_DIED)


def remove_directories(serialized_settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings of a result.json with each path reduced to its last component."""
    return {
        name: Path(value).name if name in PATH_SETTINGS else value
        for name, value in serialized_settings.items()
    }


def _get_calibrated_camera(frame: DriveFrame) -> Camera | None:
    if frame.intrinsics is None:
        return None
    with open_image(frame.path) as image:
        return Camera.from_intrinsics(get_oriented_shape(image), *frame.intrinsics)


def _compare_on_worker(settings: Settings, settings_digest: str, job: PairJob) -> PairResult:
    output_directory = job.result_directory.parents[1]
    if not (output_directory / MANIFEST).exists():
        raise PanochangeError(f"{output_directory}: is not visible to a worker; use shared storage")
    with _detector_lock:
        comparer = _load_worker_comparer(settings, settings_digest, job.model_digest)
    # A worker may have died after it stored this result and before it reported it.
    stored = store.load_finished_result(job.result_directory, job.pair)
    if stored and stored.model_digest == job.model_digest:
        return stored
    return comparer.compare_pair(job)


@lru_cache(maxsize=1)
def _load_worker_comparer(settings: Settings, *digests: str) -> PairComparer:
    if (compute_settings_digest(settings), compute_model_digest(settings)) != digests:
        raise PanochangeError(
            "a worker has another version of panochange or of the method; install the same there"
        )
    return PairComparer(settings)


@contextmanager
def _split_torch_threads() -> Iterator[int]:
    """Halve torch's thread count, and yield the number of pairs to compare concurrently.

    With all cores, torch would wait at every layer for the core that is decoding or writing.
    """
    import torch

    core_count = torch.get_num_threads()
    torch.set_num_threads(max(1, core_count // 2))
    try:
        yield min(2, core_count)
    finally:
        torch.set_num_threads(core_count)


def _fail_job(state: _JobState, error: Exception) -> _JobState:
    result = replace(state.result, error=_format_error(error))
    return state._replace(result=result, t0=None, candidates=None)


def _format_error(error: Exception) -> str:
    text = str(error) if isinstance(error, PanochangeError) else f"{type(error).__name__}: {error}"
    return " ".join(text.splitlines())


def _save_result(state: _JobState) -> tuple[PairJob, PairResult]:
    job, change = state.job, state.change
    if change is None:
        return job, state.result
    height, width = change.shape
    width = min(width, job.result_width or round(math.sqrt(_MAX_RESULT_PIXELS * width / height)))
    # Results travel with the report, so they hold no absolute path.
    details = change.details | {
        "t0": job.pair.before.name,
        "t1": job.pair.candidates[state.result.partner_index].name,
        "settings": remove_directories(change.details["settings"]),
    }
    store.mark_unfinished(job.result_directory)
    for name, classes in zip(CLASS_MAP_NAMES, state.class_maps, strict=True):
        if classes is not None:
            with write_file_atomically(job.result_directory / name, overwrite=True) as path:
                write_image(path, classes)
    while True:
        byte_count = _write_result(
            replace(change.downscale(width), details=details), job.result_directory
        )
        if job.result_width or byte_count <= _MAX_RESULT_BYTES:
            break
        width = int(0.95 * width * math.sqrt(_MAX_RESULT_BYTES / byte_count))
    store.mark_finished(job.result_directory, state.input_hashes, state.result)
    return job, state.result


def _write_result(change: ChangeMap, result_directory: Path) -> int:
    """Write a result with the outlines for the report, and return its size in bytes."""
    # Rounding up keeps each score on its side of the threshold.
    step = np.float32((abs(change.threshold) or 1) / _SCORE_LEVELS)
    regions = tuple(region for region in change.regions if region.area_px)
    quantized = replace(change, score=np.ceil(change.score / step) * step, regions=regions)
    quantized.save(result_directory, overwrite=True)
    write_outlines(result_directory, quantized)
    return sum(path.stat().st_size for path in result_directory.glob("[!.]*"))
