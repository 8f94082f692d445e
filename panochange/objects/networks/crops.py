"""Network inputs: the points around an object, as rows of x, y, z in meters and r, g, b."""

import hashlib

import numpy as np

from ..scene import IndexedScene
from .config import NetworkConfig

type CropPair = tuple[np.ndarray, np.ndarray]  # float32 (N, 6) per date; N varies and may be 0

_LAYER_HEIGHT_M = 0.25
_AUGMENTATION_OVERSAMPLING = 4  # an augmented crop holds this multiple of `point_count`


def extract_crop_pair(
    scene: IndexedScene, position: np.ndarray, config: NetworkConfig, use_color: bool
) -> CropPair:
    """Return both dates' points around an object, centered on it and not scaled.

    Args:
        scene: The two clouds.
        position: (3,), in meters.
        config: Gives the shape of the crop and its maximum point count.
        use_color: Whether to fill the color columns, in [0, 1]; otherwise they are 0.
    """

    def extract_crop(epoch: int) -> np.ndarray:
        cloud = scene.clouds[epoch]
        if config.box_height_m is None:
            indices = scene.crop(epoch, position, config.crop_radius_m)
        else:
            indices = scene.crop(epoch, position, config.crop_radius_m * np.sqrt(2))
            offsets = np.abs(cloud.xyz[indices] - position)
            indices = indices[(offsets <= _get_half_extents(config)).all(axis=1)]
        indices = np.sort(indices)  # independent of the spatial index's order
        count = config.point_count * (_AUGMENTATION_OVERSAMPLING if config.augment else 1)
        rng = np.random.default_rng(0)
        indices = indices[_sample_indices(cloud.xyz[indices, 2], count, config, rng)]
        crop = np.zeros((len(indices), 6), np.float32)
        crop[:, :3] = cloud.xyz[indices] - position
        if use_color and cloud.rgb is not None:
            crop[:, 3:] = cloud.rgb[indices] / 255
        return crop

    return extract_crop(0), extract_crop(1)


def sample_crop_pair(
    pair: CropPair, config: NetworkConfig, rng: np.random.Generator | None = None
) -> np.ndarray:
    """Resample both crops to (2, `config.point_count`, 6).

    Args:
        pair: The crops. An empty one is replaced by random dummy points, as in the paper.
        config: Gives the point count and the sampling strategy.
        rng: The random generator; None makes the result deterministic.
    """

    def sample_crop(crop: np.ndarray) -> np.ndarray:
        crop_rng, count = rng or np.random.default_rng(0), config.point_count
        if len(crop) == 0:
            dummy_points = crop_rng.random((count, 6), np.float32)
            dummy_points[:, :3] = (2 * dummy_points[:, :3] - 1) * _get_half_extents(config)
            return dummy_points
        return crop[np.resize(_sample_indices(crop[:, 2], count, config, crop_rng), count)]

    return np.stack([sample_crop(crop) for crop in pair])


def compute_object_fingerprint(scene: IndexedScene, position: np.ndarray) -> str:
    """Hash an object's position (3,) and the point counts around it.

    Weights files store these values in `trained_on`, so the computation must not change.
    """
    counts = [len(scene.crop(epoch, position, 1.0)) for epoch in (0, 1)]
    position_cm = np.rint(position * 100).astype(np.int64).tolist()
    return hashlib.sha256(repr((position_cm, counts)).encode()).hexdigest()[:12]


def _get_half_extents(config: NetworkConfig) -> np.ndarray:
    height_m = config.box_height_m or 2 * config.crop_radius_m
    return np.array([config.crop_radius_m, config.crop_radius_m, height_m / 2])


def _sample_indices(
    z: np.ndarray, count: int, config: NetworkConfig, rng: np.random.Generator
) -> np.ndarray:
    """Draw at most `count` indices without replacement, weighted by exponential sort keys."""
    if len(z) <= count:
        return np.arange(len(z))
    keys = rng.exponential(size=len(z))
    if config.stratify_by_height:
        _, layers, sizes = np.unique(z // _LAYER_HEIGHT_M, return_inverse=True, return_counts=True)
        keys *= sizes[layers]
    return np.argpartition(keys, count)[:count]
