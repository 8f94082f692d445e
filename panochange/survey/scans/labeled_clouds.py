"""Assembly of the tiles' point labels into labeled copies of the input files."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, cast

import numpy as np

from ...clouds.io.paths import LABELED_CLOUD_PATTERNS
from ...clouds.io.tile_index import TileIndex
from ...clouds.io.writing import write_labeled_cloud
from ...clouds.labeling import PointLabels
from ...io.atomic import write_directory_atomically
from ...labels import PointLabel
from ...progress import track_progress
from .tiles import TileResult

_CHUNK_LENGTH = 10_000_000


@dataclass(frozen=True)
class _FileArray:
    """A lazily read range of a raw 1-D array file. A memory map would keep its pages resident."""

    path: Path
    dtype: type[np.generic]
    rows: range

    @classmethod
    def create(cls, path: Path, dtype: type[np.generic], length: int, value: int) -> Self:
        with path.open("wb") as file:
            for start in range(0, length, _CHUNK_LENGTH):
                file.write(np.full(min(_CHUNK_LENGTH, length - start), value, dtype).data)
        return cls(path, dtype, range(length))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, key: slice | np.ndarray) -> _FileArray | np.ndarray:
        if isinstance(key, slice):
            return _FileArray(self.path, self.dtype, self.rows[key])
        return np.asarray(self)[key]

    def __setitem__(self, indices: np.ndarray, values: np.ndarray) -> None:
        np.memmap(self.path, self.dtype, "r+")[indices] = values

    def min(self) -> np.generic:
        return min(chunk.min() for chunk in self._iterate_chunks())

    def max(self) -> np.generic:
        return max(chunk.max() for chunk in self._iterate_chunks())

    def _iterate_chunks(self) -> Iterator[np.ndarray]:
        for start in range(0, len(self), _CHUNK_LENGTH):
            yield np.asarray(self[start : start + _CHUNK_LENGTH])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        offset = self.rows.start * np.dtype(self.dtype).itemsize
        return np.fromfile(self.path, self.dtype, len(self), offset=offset)


def write_labeled_clouds(
    indexes: Sequence[TileIndex], results: Sequence[TileResult], output_directory: Path
) -> None:
    """Write or replace t0-labelled and t1-labelled, with the memory of one tile.

    Args:
        indexes: The input files of each date.
        results: The finished tiles. A point in none of them is labeled as not compared.
        output_directory: The survey's directory.
    """
    inputs = [tile.path for index in indexes for tile in index.tiles]
    with (
        write_directory_atomically(
            output_directory, True, inputs, LABELED_CLOUD_PATTERNS
        ) as directory,
        tempfile.TemporaryDirectory(dir=directory) as scratch,
    ):
        for epoch, index in track_progress(list(enumerate(indexes)), "Writing labeled clouds"):
            count = index.point_count
            score = _FileArray.create(Path(scratch, "score"), np.float32, count, 0)
            label = _FileArray.create(
                Path(scratch, "label"), np.uint8, count, PointLabel.NOT_COMPARED
            )
            first_indices = {tile.path.name: tile.first_index for tile in index.tiles}
            for result in results:
                if result.views:
                    rows, labels = result.read_labels(epoch, first_indices)
                    score[rows], label[rows] = labels.score, labels.label
            labels = PointLabels(cast(np.ndarray, score), cast(np.ndarray, label))
            write_labeled_cloud(index, labels, directory / f"t{epoch}-labelled")
