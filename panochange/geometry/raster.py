"""Resizing of images, masks and score maps, and connected components across the seam."""

from dataclasses import dataclass

import cv2
import numpy as np

from .camera import Shape

# Area averaging blurs when the size barely changes, and bilinear interpolation aliases above this.
_MIN_AREA_AVERAGING_FACTOR = 1.25


def resize_nearest(array: np.ndarray, shape: Shape) -> np.ndarray:
    """Resize an (H, W, ...) mask, label map or score map to `shape` without mixing values."""
    if array.shape[:2] == shape[:2]:
        return array
    if array.dtype == bool:
        return resize_nearest(array.view(np.uint8), shape).view(bool)
    return cv2.resize(array, (shape[1], shape[0]), interpolation=cv2.INTER_NEAREST_EXACT)


def resize_image(image: np.ndarray, shape: Shape) -> np.ndarray:
    """Resize an (H, W, ...) image or map to `shape`, with interpolation and antialiasing."""
    if image.shape[:2] == shape[:2]:
        return image
    is_shrinking = image.shape[1] > _MIN_AREA_AVERAGING_FACTOR * shape[1]
    interpolation = cv2.INTER_AREA if is_shrinking else cv2.INTER_LINEAR
    return cv2.resize(image, (shape[1], shape[0]), interpolation=interpolation)


def get_nearest_indices(source_size: int, target_size: int) -> np.ndarray:
    """Return the (target_size,) source index that `resize_nearest` samples along one axis."""
    return resize_nearest(np.arange(source_size, dtype=np.int32)[None], (1, target_size))[0]


def count_pixel_repeats(source_size: int, target_size: int) -> np.ndarray:
    """Return how often `resize_nearest` repeats each of the `source_size` pixels of one axis."""
    return np.bincount(get_nearest_indices(source_size, target_size), minlength=source_size)


@dataclass(frozen=True, eq=False)
class ScaledMap:
    """A map that is stored at a lower resolution, and enlarged only when it is needed.

    Attributes:
        values: The (h, w) stored values.
        shape: The nominal (H, W), to which `resize_nearest` enlarges them.
    """

    values: np.ndarray
    shape: Shape

    def count_nonzero(self) -> int:
        """Return the number of nonzero pixels at the nominal size."""
        (height, width), (full_height, full_width) = self.values.shape, self.shape
        if not (full_height % height or full_width % width):
            repeat_count = (full_height // height) * (full_width // width)
            return int(np.count_nonzero(self.values)) * repeat_count
        row_repeats, column_repeats = map(
            count_pixel_repeats, self.values.shape, self.shape, strict=True
        )
        return int(row_repeats @ np.einsum("ij,j->i", self.values != 0, column_repeats))


def get_pixel_centers(shape: Shape) -> np.ndarray:
    """Return the (H, W, 2) float32 pixel centers (x, y), as fractions of the image's sides."""
    y, x = ((np.arange(size, dtype=np.float32) + 0.5) / size for size in shape[:2])
    return np.stack(np.meshgrid(x, y), axis=-1)


def merge_labels_across_seam(labels: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the lookup table from each label to the smallest label that it is connected to.

    Args:
        labels: An integer label map.
        left: (N,) labels.
        right: (N,) the label that each of `left` is connected to.
    """
    table = np.arange(labels.max() + 1, dtype=labels.dtype)
    for first, second in set(zip(left.tolist(), right.tolist(), strict=True)):
        low, high = sorted((table[first], table[second]))
        table[table == high] = low
    return table


def label_components(mask: np.ndarray, wraps: bool) -> np.ndarray:
    """Return the (H, W) int32 labels of a mask's 8-connected components; 0 is the background.

    Args:
        mask: (H, W) bool.
        wraps: Whether to join components across the seam, which leaves gaps in the numbering.
    """
    labels = np.asarray(cv2.connectedComponents(np.ascontiguousarray(mask, np.uint8))[1], np.int32)
    left, right = labels[:, 0], labels[:, -1]
    if wraps and (touches := (left > 0) & (right > 0)).any():
        return merge_labels_across_seam(labels, left[touches], right[touches])[labels]
    return labels
