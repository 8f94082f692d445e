"""Pairing two ordered drives from their images alone.

Stops are collapsed into keyframes. A Viterbi search then assigns each earlier keyframe a later one,
or none. Only the candidates from a beam and from global descriptors are scored, so the time is
linear apart from one matrix product of those descriptors.
"""

import hashlib
import itertools
import json
import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._version import __version__
from ..errors import PanochangeError
from ..images.settings import Settings
from ..io.atomic import write_file_atomically
from ..io.versioning import check_format_version
from ..progress import track_progress
from .inputs.frames import DriveFrame
from .inputs.place_features import Keyframes, PlaceEncoder, compare_cells
from .pairing import PairCandidates, PairingPlan


@dataclass(frozen=True)
class _SearchConfig:
    """The search's parameters. Costs are in the unit of `_LikelihoodModel`, a log-likelihood ratio.

    They were chosen on two Berlin streets and one PandaSet drive.
    """

    max_step: int = 6  # later keyframes per earlier keyframe
    stall_cost: float = 0.5  # of a step of 0
    skip_cost: float = 0.4  # for each later keyframe that a step omits
    transition_cost: float = 3.0  # of entering or leaving the overlap within both drives
    beam_width: int = 4
    retrieval_count: int = 8
    background_count: int = 24
    similarity_scale: float = 0.02
    min_similarity_margin: float = 0.003  # over the background, for a log-ratio of 0
    min_consistency: float = 0.035  # for a log-ratio of 0; unrelated frames have about 0.02
    min_log_ratio: float = -2.0  # so that one occluded frame does not end the overlap
    min_run_log_ratio: float = 0.7  # the mean in an overlap of less than half of each drive


_CONFIG = _SearchConfig()
_RETRIEVAL_BLOCK_SIZE = 128
_ANCHOR_COUNT, _ANCHOR_KEYFRAME_COUNT = 512, 64
_CACHED_COMPARISON_COUNT = 20_000
_CONSISTENCY_NOISE = 0.01


class _State(NamedTuple):
    """The best path that ends in a later keyframe, or outside the overlap (index -1)."""

    score: float
    keyframe_index: int
    direction: int  # 1, or -1 if the later drive runs the other way
    log_ratio: float
    previous: _State | None


def pair_by_sequence(
    before: list[DriveFrame],
    after: list[DriveFrame],
    settings: Settings,
    cache_directory: Path | None = None,
) -> PairingPlan:
    """Pair two drives that are in route order, despite stops, speeds and a partial overlap.

    Args:
        before: The earlier drive.
        after: The later drive, in the same or the opposite direction.
        settings: The image settings, of which `camera`, `device` and `models` are used.
        cache_directory: Where the alignment is stored for a later run, if anywhere.
    """
    digest = _compute_input_digest(before + after, settings)
    cache_path = cache_directory / f"sequence-{digest}.json" if cache_directory else None
    partners = _load_partners(cache_path) if cache_path else None
    if partners is None:
        encoder = PlaceEncoder(settings)
        with tempfile.TemporaryFile() as file0, tempfile.TemporaryFile() as file1:
            keyframes0 = Keyframes(encoder.encode_drive(before), file0)
            keyframes1 = Keyframes(encoder.encode_drive(after), file1)
            if not (keyframes0 and keyframes1):
                raise PanochangeError(next(iter(encoder.errors.values())))
            partners = align_keyframes(keyframes0, keyframes1)
        before, after = (
            [frame._replace(error=encoder.errors.get(frame.path, "")) for frame in drive]
            for drive in (before, after)
        )
        if cache_path and partners and not encoder.errors:
            with write_file_atomically(cache_path, overwrite=True) as temporary_path:
                content = {"format_version": 1, "partners": list(partners.items())}
                temporary_path.write_text(json.dumps(content), "utf-8")
    if not partners:
        raise PanochangeError(
            "the images of the two drives show no common route; check that the file names give "
            "the order, or give positions or `pairs`"
        )
    pairs = [PairCandidates(before[i], (after[j],)) for i, j in partners.items()]
    reasons = {frame.path: "no earlier image matches it best" for frame in after}
    reasons |= {frame.path: "the later drive does not show this place" for frame in before}
    return PairingPlan(before, after, pairs, reasons)


def align_keyframes(keyframes0: Keyframes, keyframes1: Keyframes) -> dict[int, int]:
    """Return the index of the later frame for each earlier frame in the overlap, in order."""
    model = _LikelihoodModel(keyframes0, keyframes1)
    last_index = len(keyframes1) - 1
    outside, states = _State(0.0, -1, 0, 0.0, None), list[_State]()
    for index0 in track_progress(range(len(keyframes0)), "Aligning"):
        candidates = model.retrieve_candidates(index0)
        for state in states[: _CONFIG.beam_width]:
            steps = range(_CONFIG.max_step + 1)
            candidates.update(state.keyframe_index + state.direction * step for step in steps)
        exits = [s._replace(score=s.score - _get_exit_cost(s, last_index)) for s in states]
        outside = max([outside, *exits], key=lambda state: state.score)
        states = _advance_states(
            states,
            outside,
            {
                j: model.compute_log_ratio(index0, j)
                for j in sorted(candidates)
                if 0 <= j <= last_index
            },
            last_index,
            is_first=index0 == 0,
        )
        outside = _State(outside.score, -1, 0, 0.0, outside)
    path = list(_trace_back(max(outside, states[0], key=lambda state: state.score)))[::-1]
    return {
        frame_index: keyframes1.frame_indices[path[index0].keyframe_index][0]
        for index0 in _select_overlap(path, len(keyframes1))
        for frame_index in keyframes0.frame_indices[index0]
    }


class _LikelihoodModel:
    """Scores pairs of keyframes: positive values indicate one location, negative values two."""

    def __init__(self, keyframes0: Keyframes, keyframes1: Keyframes) -> None:
        self._keyframes = keyframes0, keyframes1
        sample = np.unique(np.linspace(0, len(keyframes1) - 1, _ANCHOR_KEYFRAME_COUNT, dtype=int))
        cells = np.stack([keyframes1.read_cells(index) for index in sample.tolist()])
        anchors = np.random.default_rng(0).permutation(cells.reshape(-1, cells.shape[-1]))
        descriptors = [
            k.compute_global_descriptors(anchors[:_ANCHOR_COUNT]) for k in self._keyframes
        ]
        self._nearest = _find_nearest(*descriptors), _find_nearest(*descriptors[::-1])
        self._compare = lru_cache(_CACHED_COMPARISON_COUNT)(self._compare_keyframes)
        self._get_background = cache(self._compute_background)

    def retrieve_candidates(self, index0: int) -> set[int]:
        """Return the later keyframes at and beside the nearest global descriptors."""
        nearest = self._nearest[0][index0, : _CONFIG.retrieval_count].tolist()
        return {index + offset for index in nearest for offset in (-1, 0, 1)}

    def compute_log_ratio(self, index0: int, index1: int) -> float:
        """Return an approximate log-likelihood ratio for an earlier and a later keyframe."""
        similarity, consistency = self._compare(index0, index1)
        background = max(self._get_background(0, index0), self._get_background(1, index1))
        margin = similarity - background - _CONFIG.min_similarity_margin
        consistency_ratio = (consistency + _CONSISTENCY_NOISE) / (
            _CONFIG.min_consistency + _CONSISTENCY_NOISE
        )
        log_ratio = margin / _CONFIG.similarity_scale + math.log(consistency_ratio)
        return max(log_ratio, _CONFIG.min_log_ratio)

    def _compare_keyframes(self, index0: int, index1: int) -> tuple[float, float]:
        keyframes0, keyframes1 = self._keyframes
        return compare_cells(keyframes0.read_cells(index0), keyframes1.read_cells(index1))

    def _compute_background(self, side: int, index: int) -> float:
        """Return a keyframe's median similarity to the other drive's most similar keyframes.

        These hard negatives keep one stretch of a highway from matching every other.
        """
        pairs = [(index, other) for other in self._nearest[side][index].tolist()]
        return float(np.median([self._compare(*pair[:: -1 if side else 1])[0] for pair in pairs]))


def _find_nearest(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return the indices (queries, K) of the unit vectors with the highest cosine, best first."""
    count, blocks = min(_CONFIG.background_count, len(references)), []
    for start in range(0, len(queries), _RETRIEVAL_BLOCK_SIZE):
        cosines = queries[start : start + _RETRIEVAL_BLOCK_SIZE] @ references.T
        nearest = np.argpartition(cosines, -count, axis=1)[:, -count:]
        order = np.take_along_axis(cosines, nearest, axis=1).argsort(axis=1)[:, ::-1]
        blocks.append(np.take_along_axis(nearest, order, axis=1))
    return np.concatenate(blocks)


def _get_exit_cost(state: _State, last_index: int) -> float:
    """Leaving the overlap is free where the later drive ends."""
    is_at_end = state.keyframe_index == (last_index if state.direction > 0 else 0)
    return 0.0 if is_at_end else _CONFIG.transition_cost


def _advance_states(
    states: list[_State],
    outside: _State,
    log_ratio_by_index: dict[int, float],
    last_index: int,
    is_first: bool,
) -> list[_State]:
    """Return the best path into each candidate in each direction, the best first."""
    state_by_key = {(state.keyframe_index, state.direction): state for state in states}
    next_states = []
    for (index, log_ratio), direction in itertools.product(log_ratio_by_index.items(), (1, -1)):
        # Entering the overlap is free where either drive starts.
        is_at_start = is_first or index == (0 if direction > 0 else last_index)
        score, previous = outside.score - (0 if is_at_start else _CONFIG.transition_cost), outside
        for step in range(_CONFIG.max_step + 1):
            if state := state_by_key.get((index - direction * step, direction)):
                cost = _CONFIG.skip_cost * (step - 1) if step else _CONFIG.stall_cost
                if state.score - cost > score:
                    score, previous = state.score - cost, state
        next_states.append(_State(score + log_ratio, index, direction, log_ratio, previous))
    return sorted(next_states, key=lambda state: -state.score)


def _trace_back(state: _State) -> Iterator[_State]:
    """Yield the state of each earlier keyframe, from the last to the first."""
    while state.previous is not None:
        yield state
        state = state.previous


def _select_overlap(path: list[_State], later_count: int) -> Iterator[int]:
    """Yield the earlier keyframes that have a partner among the `later_count` later ones."""
    runs = itertools.groupby(range(len(path)), lambda index: path[index].keyframe_index >= 0)
    for is_matched, run in runs:
        indices = list(run)
        # Where one drive ends and the other starts, a path has paid no transition cost.
        min_total = max(_CONFIG.transition_cost, _CONFIG.min_run_log_ratio * len(indices))
        is_weak = sum(path[index].log_ratio for index in indices) < min_total
        if is_matched and not (is_weak and 2 * len(indices) < min(len(path), later_count)):
            yield from _trim_stalls(path, indices)


def _trim_stalls(path: list[_State], indices: list[int]) -> list[int]:
    """Return a run of earlier keyframes without those beyond the later drive's ends.

    A distant view still resembles the first or last later keyframe, so the path stalls there. Of
    such a stall, only the best match and as many as the speed ratio explains are kept.
    """
    allowance = math.ceil(len(indices) / len({path[index].keyframe_index for index in indices}))
    excluded = set[int]()
    for sign in (-1, 1):
        stall = list(next(itertools.groupby(indices[::-sign], lambda i: path[i].keyframe_index))[1])
        best_index = max(stall, key=lambda index: path[index].log_ratio)
        excluded.update(index for index in stall if sign * (index - best_index) > allowance)
    return [index for index in indices if index not in excluded]


def _compute_input_digest(frames: list[DriveFrame], settings: Settings) -> str:
    digest = hashlib.sha256(f"{__version__} {settings.camera}".encode())
    for frame in frames:
        status = Path(frame.path).stat() if Path(frame.path).exists() else None
        digest.update(repr((frame.name, status and (status.st_size, status.st_mtime_ns))).encode())
    return digest.hexdigest()[:12]


def _load_partners(path: Path) -> dict[int, int] | None:
    """Return a stored alignment, or None if it is absent or corrupt."""
    try:
        content = json.loads(path.read_bytes())
        check_format_version(content, path)
        return {int(index0): int(index1) for index0, index1 in content["partners"]}
    except OSError, ValueError, LookupError, TypeError:
        return None
