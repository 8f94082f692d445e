"""A cloud sorted into grid cells on disk, so that reading a region costs only its own points."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ...io.atomic import StrPath, write_file_atomically
from ...progress import track_progress
from ..cloud import Cloud, CoordinateFrame, discard_if_constant, is_within_bounds
from .tile_index import TileIndex, log_excluded_points

_FORMAT_VERSION = 1
_MANIFEST_NAME = "partition.json"
# x and y are relative to the cell's corner, so float32 resolves micrometers.
_RECORD = np.dtype(
    [("xyz", "<f4", 3), ("rgb", "u1", 3), ("intensity", "<f4"), ("source_index", "<i4")]
)


@dataclass(frozen=True, eq=False)
class CloudPartition:
    """The cell files of one cloud. It holds no points, so it can be sent to workers.

    Attributes:
        directory: The directory of the cell files.
        cell_size_m: The side of a cell. Cell (i, j) starts at x = i * size and y = j * size.
        cell_counts: The number of points in each cell that has any.
        name: The path of the source.
        frame: The coordinate frame of the source.
        trajectory: (M, 3) sensor positions in meters, if known.
    """

    directory: Path
    cell_size_m: float
    cell_counts: dict[tuple[int, int], int]
    name: str
    frame: CoordinateFrame
    trajectory: np.ndarray | None

    def read_bounds(self, bounds: ArrayLike) -> Cloud:
        """Return the points, possibly none, within (2, 2 or 3) `bounds` in x and y."""
        bounds = np.asarray(bounds, np.float64)
        (min_i, min_j), (max_i, max_j) = np.floor(bounds[:, :2] / self.cell_size_m).tolist()
        xyz_parts, record_parts = [np.empty((0, 3))], [np.empty(0, _RECORD)]
        for i, j in self.cell_counts:
            if min_i <= i <= max_i and min_j <= j <= max_j:
                records = np.fromfile(_get_cell_path(self.directory, i, j), _RECORD)
                xyz = records["xyz"] + np.array([i, j, 0]) * float(self.cell_size_m)
                is_inside = is_within_bounds(xyz, bounds)
                xyz_parts.append(xyz[is_inside])
                record_parts.append(records[is_inside])
        records = np.concatenate(record_parts)
        return Cloud(
            np.concatenate(xyz_parts),
            records["rgb"].copy() if records["rgb"].any() else None,
            discard_if_constant(records["intensity"].copy()),
            self.trajectory,
            self.name,
            self.frame,
            source_index=records["source_index"].copy(),
        )


def partition_cloud(
    index: TileIndex, directory: StrPath, cell_size_m: float = 25.0
) -> CloudPartition:
    """Sort a cloud into cell files in one pass, with the memory of one chunk.

    A complete partition of the same files in `directory` is reused.

    Args:
        index: The cloud.
        directory: A cache directory for this cloud alone. It needs 23 bytes per point.
        cell_size_m: The side of a cell.
    """
    directory = Path(directory).absolute()
    digest, manifest_path = _compute_digest(index, cell_size_m), directory / _MANIFEST_NAME
    counts = _read_cell_counts(manifest_path, digest)
    if counts is None:
        directory.mkdir(parents=True, exist_ok=True)
        for path in (manifest_path, *directory.glob("*.cell")):
            path.unlink(missing_ok=True)
        counts = _write_cells(index, directory, cell_size_m)
        cells = [[i, j, count] for (i, j), count in counts.items()]
        manifest = {"format_version": _FORMAT_VERSION, "digest": digest, "cells": cells}
        with write_file_atomically(manifest_path) as temporary_path:
            temporary_path.write_text(json.dumps(manifest), encoding="utf-8")
    return CloudPartition(directory, cell_size_m, counts, index.name, index.frame, index.trajectory)


def _get_cell_path(directory: Path, i: int, j: int) -> Path:
    return directory / f"{i}_{j}.cell"


def _compute_digest(index: TileIndex, cell_size_m: float) -> str:
    files = [
        (tile.path.name, stat.st_size, stat.st_mtime_ns, tile.frame.up, tile.frame.unit_m)
        for tile in index.tiles
        for stat in [tile.path.stat()]
    ]
    return hashlib.sha256(json.dumps([_FORMAT_VERSION, cell_size_m, files]).encode()).hexdigest()


def _read_cell_counts(manifest_path: Path, digest: str) -> dict[tuple[int, int], int] | None:
    """Return the counts of a complete partition with `digest`, or None if there is none."""
    try:
        manifest = json.loads(manifest_path.read_bytes())
        counts = {(i, j): count for i, j, count in manifest["cells"]}
        is_complete = all(
            _get_cell_path(manifest_path.parent, *cell).stat().st_size == count * _RECORD.itemsize
            for cell, count in counts.items()
        )
        return counts if is_complete and manifest["digest"] == digest else None
    except OSError, ValueError, KeyError, TypeError:
        return None


def _write_cells(
    index: TileIndex, directory: Path, cell_size_m: float
) -> dict[tuple[int, int], int]:
    counts: Counter[tuple[int, int]] = Counter()
    excluded_counts: Counter[str] = Counter()
    for chunk in track_progress(index.iterate_chunks(), f"Reading {index.name}", index.chunk_count):
        excluded_counts.update(chunk.excluded_counts)
        if not len(chunk):
            continue
        cells = np.floor(chunk.xyz[:, :2] / cell_size_m).astype(np.int64)
        records = np.zeros(len(chunk), _RECORD)
        records["xyz"][:, :2] = chunk.xyz[:, :2] - cells * cell_size_m
        records["xyz"][:, 2] = chunk.xyz[:, 2]
        records["source_index"] = chunk.source_index
        for name in ("rgb", "intensity"):
            if (values := getattr(chunk, name)) is not None:
                records[name] = values
        keys = (cells[:, 0] << 32) + cells[:, 1]
        order = keys.argsort(kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            i, j = cells[members[0]].tolist()
            with _get_cell_path(directory, i, j).open("ab") as file:
                file.write(records.take(members).data)
            counts[i, j] += len(members)
    log_excluded_points(index.name, excluded_counts)
    return dict(sorted(counts.items()))
