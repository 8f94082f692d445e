"""Whether frames at one position show the same view, as at a stop, or others, as on a rig."""

from functools import lru_cache

import numpy as np
from PIL import Image

from ...errors import PanochangeError
from ...geometry.camera import Camera, wrap_angle_deg
from ...images.reading import read_photo
from ...io.images import open_image
from .frames import DriveFrame

SAME_VIEW_DEG = 25
_SAMPLE_COUNT = 12
_MIN_PANORAMA_ASPECT = 1.98
_INFERENCE_WIDTH = 512
_THUMBNAIL_SIZE = (24, 16)
_MIN_SAME_VIEW_CORRELATION = 0.85
_OUTLIER_SHARE = 0.1  # of a thumbnail, for passing traffic


class ViewComparator:
    """Compares the views of one drive's frames, reading as few images as possible.

    Args:
        frames: The drive.
        camera: The user's choice of camera, or "auto".

    Attributes:
        has_only_panoramas: Whether a sample of the frames holds no directional image.
    """

    def __init__(self, frames: list[DriveFrame], camera: str | Camera = "auto") -> None:
        self._camera = camera
        self._wraps_by_size: dict[tuple[int, int], bool] = {}
        self.read_size = lru_cache(1024)(_read_size)
        self._read_thumbnail = lru_cache(256)(_read_thumbnail)
        sample = frames[:: 1 + len(frames) // _SAMPLE_COUNT]
        self.has_only_panoramas = False
        self.has_only_panoramas = not any(map(self.is_directional, sample))

    def is_directional(self, frame: DriveFrame) -> bool:
        """Return whether a frame covers less than 360 degrees. An unreadable one does not."""
        if self.has_only_panoramas:
            return False
        if frame.intrinsics:
            return True
        width, height = size = self.read_size(frame.path)
        if not width or (self._camera == "auto" and width < _MIN_PANORAMA_ASPECT * height):
            return bool(width)
        if size not in self._wraps_by_size:
            try:
                camera = read_photo(frame.path, self._camera, _INFERENCE_WIDTH).camera
            except PanochangeError:
                return False
            self._wraps_by_size[size] = camera.wraps
        return not self._wraps_by_size[size]

    def is_same_view(self, first: DriveFrame, second: DriveFrame) -> bool:
        """Return whether two frames at one position show the same part of the scene."""
        if not self.is_directional(first):
            return True
        if first.fix.heading_deg is not None and second.fix.heading_deg is not None:
            difference_deg = abs(wrap_angle_deg(first.fix.heading_deg - second.fix.heading_deg))
            # The cameras of a rig share the heading of a track, or of the vehicle.
            if difference_deg >= SAME_VIEW_DEG or not (
                first.fix.is_heading_assumed or difference_deg == 0
            ):
                return difference_deg < SAME_VIEW_DEG
        thumbnails = self._read_thumbnail(first.path), self._read_thumbnail(second.path)
        return _compute_trimmed_correlation(*thumbnails) > _MIN_SAME_VIEW_CORRELATION


def _read_size(path: str) -> tuple[int, int]:
    """Return an image's width and height, or zeros if it is unreadable."""
    try:
        with open_image(path) as image:
            return image.size
    except PanochangeError:
        return 0, 0


def _read_thumbnail(path: str) -> np.ndarray:
    """Return a gray thumbnail minus its row medians, which all views of a street share."""
    try:
        with open_image(path) as image:
            image.draft("L", _THUMBNAIL_SIZE)
            gray = np.array(image.convert("F").resize(_THUMBNAIL_SIZE, Image.Resampling.BOX))
    except PanochangeError:
        return np.zeros(_THUMBNAIL_SIZE[::-1])
    return gray - np.median(gray, axis=1, keepdims=True)


def _compute_trimmed_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return the correlation of two thumbnails without the pixels that differ most."""
    differences = np.abs(first - second)
    is_inlier = differences <= np.quantile(differences, 1 - _OUTLIER_SHARE)
    first, second = first[is_inlier], second[is_inlier]
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-6))
