"""Features for visual place recognition: encoding a drive, and scoring two frames as one place."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import IO

import cv2
import numpy as np

from ...errors import PanochangeError
from ...geometry.raster import resize_image
from ...images.reading import Photo, read_photo
from ...images.settings import Settings
from ...progress import track_progress
from .frames import DriveFrame

_CELL_COUNT = 192
_DECODING_WIDTH = 512
_PANORAMA_TOP_DEG, _PANORAMA_BOTTOM_DEG = 42.0, -18.0  # without the sky and the ego vehicle
# At a stop, passing traffic changes some cells, and the others keep this cosine.
_STATIONARY_COSINE, _STATIONARY_CELL_SHARE = 0.95, 0.6
_MEAN_PRIOR_COUNT = 3  # shrinks the mean of a very short drive, which would cancel its features
_CACHED_KEYFRAME_COUNT = 256


class PlaceEncoder:
    """Encodes frames on a coarse grid of DINOv2 cells, whatever the change detection method.

    Attributes:
        errors: By path, why a frame could not be read.
    """

    def __init__(self, settings: Settings) -> None:
        from ...devices import select_device
        from ...images.features.backbones import DinoBackbone
        from ...images.features.projection import load_feature_projection

        self._camera = settings.camera
        self._backbone = DinoBackbone(select_device(settings.device), settings.models)
        self._projection = load_feature_projection(self._backbone)
        self.errors: dict[str, str] = {}

    def encode_drive(self, frames: list[DriveFrame]) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each readable frame's index and float32 cells (rows, cols, channels).

        All frames get the camera and the grid of the first. Invalid cells are zero.
        """
        first: Photo | None = None
        for index, frame in enumerate(track_progress(frames, "Encoding the sequence")):
            try:
                photo = read_photo(frame.path, self._camera, _DECODING_WIDTH)
            except PanochangeError as error:
                self.errors[frame.path] = str(error)
                continue
            first = first or photo
            rgb = photo.rgb[_get_band_rows(first, len(photo.rgb))]
            rows, cols = _compute_grid_shape(first.rgb[_get_band_rows(first, len(first.rgb))].shape)
            size = self._backbone.cell_size
            batch = resize_image(rgb, (rows * size, cols * size))[None]
            features = self._projection(self._backbone(batch, first.camera.wraps))
            cells = features.appearance[0].float().cpu().numpy()
            if photo.valid is not None:
                valid = photo.valid[_get_band_rows(first, len(photo.valid))].astype(np.float32)
                cells[cv2.resize(valid, (cols, rows), interpolation=cv2.INTER_AREA) < 0.5] = 0
            yield index, cells


class Keyframes:
    """A drive's features with one keyframe per stop, kept in a file so that memory stays flat.

    Args:
        encoded: Each frame's index and cells (rows, cols, channels), in route order.
        file: An empty binary file that is open for reading and writing.

    Attributes:
        frame_indices: For each keyframe, its frame's index and those of the rest of its stop.
    """

    def __init__(self, encoded: Iterable[tuple[int, np.ndarray]], file: IO[bytes]) -> None:
        self.frame_indices: list[list[int]] = []
        self._file, self._mean = file, np.zeros(())
        previous = None
        for index, cells in encoded:
            if previous is not None and _is_stationary(previous, cells):
                self.frame_indices[-1].append(index)
                continue
            self.frame_indices.append([index])
            file.write(cells.astype(np.float16).tobytes())
            self._mean, previous = self._mean + cells, cells
        self._mean = (self._mean / (len(self) + _MEAN_PRIOR_COUNT)).astype(np.float32)
        self.read_cells: Callable[[int], np.ndarray] = lru_cache(_CACHED_KEYFRAME_COUNT)(
            self._read_cells
        )

    def __len__(self) -> int:
        return len(self.frame_indices)

    def compute_global_descriptors(self, anchors: np.ndarray) -> np.ndarray:
        """Return unit vectors (keyframes, K): each anchor cell's (K, channels) best cosine."""
        descriptors = np.empty((len(self), len(anchors)), np.float32)
        for index in range(len(self)):
            descriptors[index] = (self.read_cells(index) @ anchors.T).max(axis=(0, 1))
        descriptors -= descriptors.mean(axis=0)
        return _normalize(descriptors)

    def _read_cells(self, index: int) -> np.ndarray:
        """Return a keyframe's unit vectors (rows, cols, channels)."""
        byte_count = 2 * self._mean.size
        self._file.seek(index * byte_count, os.SEEK_SET)
        raw = np.frombuffer(self._file.read(byte_count), np.float16).reshape(self._mean.shape)
        is_valid = raw.any(axis=2, keepdims=True)
        # The drive's mean holds the weather, the camera and the ego vehicle; a row's mean holds
        # what every street has at that elevation.
        cells = (raw - self._mean) * is_valid
        valid_counts = is_valid.sum(axis=1, keepdims=True, dtype=np.float32)
        cells -= cells.sum(axis=1, keepdims=True) / valid_counts.clip(min=1)
        return _normalize(cells * is_valid)


def compare_cells(cells0: np.ndarray, cells1: np.ndarray) -> tuple[float, float]:
    """Score two frames' unit vectors (rows, cols, channels), at any relative heading.

    Returns:
        The similarity, which is the mean of the cells' best cosines, and the consistency, which
        is the share of adjacent cells that are mutual best matches of adjacent cells.
    """
    cosines = cells0.reshape(-1, cells0.shape[2]) @ cells1.reshape(-1, cells1.shape[2]).T
    matches, best1 = cosines.argmax(axis=1), cosines.max(axis=0)
    best0 = cosines[np.arange(len(matches)), matches]
    is_mutual = ((best0 >= best1[matches]) & (best0 > 0)).reshape(cells0.shape[:2])
    flow = np.reshape(np.divmod(matches, cells1.shape[1]), (2, *is_mutual.shape))
    flow -= np.indices(is_mutual.shape)
    vertical = (np.abs(np.diff(flow, axis=1)).max(axis=0) <= 1) & is_mutual[1:] & is_mutual[:-1]
    horizontal = (np.abs(np.diff(flow, axis=2)).max(axis=0) <= 1) & is_mutual[:, 1:]
    horizontal &= is_mutual[:, :-1]
    consistency = (vertical.sum() + horizontal.sum()) / (vertical.size + horizontal.size)
    return float(best0.mean() + best1.mean()) / 2, float(consistency)


def _get_band_rows(photo: Photo, height: int) -> slice:
    """Return the rows near the horizon in an image with the camera of `photo`."""
    camera = photo.camera
    if camera.projection == "perspective" or camera.top_deg - camera.bottom_deg < 90:
        return slice(None)
    rows_per_deg = height / (camera.top_deg - camera.bottom_deg)
    start, stop = (
        max(0, round((camera.top_deg - elevation_deg) * rows_per_deg))
        for elevation_deg in (_PANORAMA_TOP_DEG, _PANORAMA_BOTTOM_DEG)
    )
    return slice(start, max(stop, start + 1))


def _compute_grid_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    rows = max(2, round(math.sqrt(_CELL_COUNT * shape[0] / shape[1])))
    return rows, max(2, round(_CELL_COUNT / rows))


def _is_stationary(cells0: np.ndarray, cells1: np.ndarray) -> bool:
    cosines = (_normalize(cells0) * _normalize(cells1)).sum(axis=2)[cells0.any(axis=2)]
    return bool(cosines.size and (cosines > _STATIONARY_COSINE).mean() > _STATIONARY_CELL_SHARE)


def _normalize(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-6)
