"""Perceptual hashes that identify the pairs in a model's training set.

An image is reduced to 16 rows of square cells, and each bit records a positive horizontal
gradient. Hashes are compared at every column offset, so crops and rotated panoramas match too.
Weights files store these hashes: their computation must not change.
"""

import base64
from collections.abc import Iterable
from functools import lru_cache

import cv2
import numpy as np

_ROW_COUNT = 16
_MIN_GRADIENT = 2.0  # in gray levels; a smaller one could be compression noise
_MAX_JACCARD_DISTANCE = 0.38
_MARGIN_BITS = 9  # added to the Hamming distance, so that short hashes must match more closely


def compute_pair_fingerprint(rgb0: np.ndarray, rgb1: np.ndarray) -> str:
    """Return the perceptual hash of two uint8 (H, W, 3) images, independent of their order."""
    return ":".join(sorted(base64.b64encode(_hash_image(rgb)).decode() for rgb in (rgb0, rgb1)))


def is_in_training_set(fingerprint: str, trained_on: Iterable[str]) -> bool:
    """Return whether `fingerprint` is of a copy or a crop of a pair in `trained_on`."""
    trained_on = tuple(trained_on)
    if fingerprint in trained_on:
        return True
    query0, query1 = _decode_fingerprint(fingerprint)
    for stacks in _stack_by_length(trained_on):
        for references0, references1 in (stacks, stacks[::-1]):
            matches0 = _match_at_offsets(query0, references0)
            is_match = matches0.any(axis=1)
            matches0, matches1 = (
                matches0[is_match],
                _match_at_offsets(query1, references1[is_match]),
            )
            # Whole panoramas may be rotated independently; crops have one offset at both dates.
            is_crop = len(query0) != references0.shape[1] and matches0.shape == matches1.shape
            if (matches0 & matches1 if is_crop else matches1).any():
                return True
    return False


def is_pair_in_training_set(
    rgb0: np.ndarray, rgb1: np.ndarray, trained_on: tuple[str, ...]
) -> bool:
    """Apply `is_in_training_set` to uint8 (H, W, 3) images; to square ones in all 4 rotations."""
    rotation_count = 4 if rgb0.shape[0] == rgb0.shape[1] else 1
    fingerprints = (
        compute_pair_fingerprint(np.rot90(rgb0, k), np.rot90(rgb1, k))
        for k in range(rotation_count)
    )
    return bool(trained_on) and any(is_in_training_set(item, trained_on) for item in fingerprints)


def _hash_image(rgb: np.ndarray) -> bytes:
    """Return two bytes for each column of cells."""
    column_count = max(8, round(_ROW_COUNT * rgb.shape[1] / rgb.shape[0]))
    gray = cv2.cvtColor(np.ascontiguousarray(rgb), cv2.COLOR_RGB2GRAY)
    cells = cv2.resize(gray, (column_count, _ROW_COUNT), interpolation=cv2.INTER_AREA)
    smoothed = (cells[:, 1:].astype(np.float32) + cells[:, :-1]) / 2
    return np.packbits(smoothed[:, 2:] - smoothed[:, :-2] > _MIN_GRADIENT, axis=0).T.tobytes()


def _decode_fingerprint(fingerprint: str) -> list[np.ndarray]:
    return [np.frombuffer(base64.b64decode(part), np.uint16) for part in fingerprint.split(":")]


@lru_cache(maxsize=8)
def _stack_by_length(trained_on: tuple[str, ...]) -> list[tuple[np.ndarray, ...]]:
    """Return, for each pair of hash lengths, the (N, length) hashes of both images."""
    groups: dict[tuple[int, int], list[list[np.ndarray]]] = {}
    for hashes in map(_decode_fingerprint, trained_on):
        groups.setdefault((len(hashes[0]), len(hashes[1])), []).append(hashes)
    return [tuple(map(np.stack, zip(*group, strict=True))) for group in groups.values()]


def _match_at_offsets(query: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return bool (N, offsets): where `query` matches N `references`, sliding the shorter hash."""
    shorter, longer = sorted((query[None], references), key=lambda hashes: hashes.shape[1])
    padded = np.pad(longer, ((0, 0), (0, 3)))  # the hash omits the 3 columns across the seam
    columns = (np.arange(padded.shape[1])[:, None] + np.arange(shorter.shape[1])) % padded.shape[1]
    windows, shorter = padded[:, columns], shorter[:, None]
    hamming_distance = np.bitwise_count(windows ^ shorter).sum(axis=2)
    union_count = np.bitwise_count(windows | shorter).sum(axis=2)
    return hamming_distance + _MARGIN_BITS < _MAX_JACCARD_DISTANCE * union_count
