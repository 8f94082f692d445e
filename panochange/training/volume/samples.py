"""Training samples: small voxel grids in simulated streets, with degraded frames and poses."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from ...geometry.camera import Camera
from ...geometry.pose import Pose
from ...labels import ALL_CLASSES, TRANSIENT_CLASSES
from ...survey.locating.volume.features import compute_features
from ...survey.locating.volume.network import STRIDE
from ...survey.locating.volume.sampling import (
    LEVEL_COUNT,
    VOXEL_HEIGHT_M,
    VOXEL_SIZE_M,
    Band,
    Grid,
    build_band,
)
from .streets import RENDERED_ROWS, WIDTH_PX

_CAMERA = Camera(
    top_deg=90 - RENDERED_ROWS.start * 360 / WIDTH_PX,
    bottom_deg=90 - RENDERED_ROWS.stop * 360 / WIDTH_PX,
)
_CLASS_MAP_SHAPE = (13, 73)  # cells of 14 pixels
_CENTER_SIGMA_CELLS = 0.8
_POOL_SIZE, _SAMPLES_PER_LOAD = 16, 64
_HIDDEN_CHANGE_WEIGHT = 0.2  # as a negative, since a change that one date cannot see is unknown

type _Street = dict[str, np.ndarray]


class Sample(NamedTuple):
    """The network's input, a target for each of its outputs, and the loss weight of `change`."""

    features: np.ndarray
    change: np.ndarray
    existence: np.ndarray
    size: np.ndarray
    centers: np.ndarray
    occupancy: np.ndarray
    weight: np.ndarray


def generate_streets(
    paths: Sequence[Path], rng: Generator
) -> Iterator[tuple[_Street, list[list[Band]]]]:
    """Yield results of `load_street` without end, from a pool that is renewed gradually."""
    pool = [load_street(paths[int(rng.integers(len(paths)))], rng) for _ in range(_POOL_SIZE - 1)]
    while True:
        for index in rng.permutation(len(paths)):
            pool = [*pool[1 - _POOL_SIZE :], load_street(paths[int(index)], rng)]
            for _ in range(_SAMPLES_PER_LOAD):
                yield pool[rng.integers(_POOL_SIZE)]


def load_street(path: Path, rng: Generator) -> tuple[_Street, list[list[Band]]]:
    """Return a street's arrays, and each date's bands with random photometric and pose errors."""
    street = dict(np.load(path))
    channels = rng.permutation(3) if rng.random() < 0.5 else np.arange(3)
    pose_error, exposure_error = rng.exponential(0.8) + 0.2, rng.choice([0, 0, 0.02, 0.05])
    has_classes, bands_by_date = rng.random() < 0.9, []
    for images, labels, positions in zip(
        street.pop("images"), street.pop("labels"), street["positions"], strict=True
    ):
        gains = np.exp(rng.normal(0, 0.04, 3) + rng.normal(0, 0.1))
        gamma, blur_px = math.exp(rng.normal(0, 0.12)), max(0.01, rng.normal(0, 0.5))
        quality, offset_m = int(rng.choice([92, 92, 85, 70])), rng.normal(0, 0.012 * pose_error, 3)
        bands = []
        for rgb, label, position in zip(images, labels, positions, strict=True):
            exposure = gains * math.exp(rng.normal(0, exposure_error))
            table = 255 * (np.arange(256)[:, None, None] / 255) ** gamma * exposure
            rgb = cv2.LUT(np.ascontiguousarray(rgb[..., channels]), np.uint8(table.clip(0, 255)))
            rgb = cv2.GaussianBlur(rgb, (3, 3), blur_px)
            _, encoded = cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, quality])
            pose = Pose.from_angles(
                position + offset_m + rng.normal(0, 0.01 * pose_error, 3),
                *rng.normal(0, 0.04 * pose_error, 3).tolist(),
            )
            classes = (
                _simulate_class_map(label, street["label_names"], rng) if has_classes else None
            )
            bands.append(
                build_band(
                    np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR)), _CAMERA, pose, classes
                )
            )
        bands_by_date.append(bands)
    return street, bands_by_date


def _simulate_class_map(label: np.ndarray, names: np.ndarray, rng: Generator) -> np.ndarray:
    """Return a class map with a coarse classifier's errors, from each pixel's object index."""
    weights = np.select(
        [names == "car", np.isin(names, ("person", "bicycle")), np.isin(names, ("", "ground"))],
        [1.0, rng.uniform(0, 2.5, len(names)), 0.0],
        (rng.random(len(names)) < 0.1) * rng.uniform(0.5, 1.2, len(names)),
    )
    share = cv2.resize(
        np.float32(weights)[label], _CLASS_MAP_SHAPE[::-1], None, 0, 0, cv2.INTER_AREA
    )
    share = (share + cv2.blur(share, (3, 3))) / 2
    is_transient = share * np.exp(rng.normal(0, 0.3, share.shape)) > rng.uniform(0.2, 0.45)
    return is_transient * np.uint8(ALL_CLASSES.index("vehicle"))


def draw_sample(
    street: _Street, bands_by_date: list[list[Band]], shape: tuple[int, int], rng: Generator
) -> Sample:
    """Return a random grid, mostly around a changed or an unchanged object."""
    is_lasting = np.isin(street["classes"], ("furniture", "vegetation"))
    weights = is_lasting * (1.0 + street["is_changed"]) + 0.5 * (street["classes"] == "person")
    center = street["centers"][rng.choice(len(weights), p=weights / weights.sum())].copy()
    side = np.sign(center[0])
    center[:2] += rng.uniform(-0.3, 0.3, 2) * VOXEL_SIZE_M * np.array(shape[::-1])
    if rng.random() < 0.22:
        center[:2] = side * rng.uniform(3.5, 13.5), rng.uniform(-25, 25)
    angle, size_m = rng.normal(0, 0.08), VOXEL_SIZE_M * math.exp(rng.normal(0, 0.07))
    along = size_m * rng.choice([-1, 1]) * np.array([math.sin(angle), math.cos(angle), 0])
    away = size_m * side * np.array([math.cos(angle), -math.sin(angle), 0])
    steps = np.array([along, away, (0, 0, VOXEL_HEIGHT_M * size_m / VOXEL_SIZE_M)])
    steps[:2, 2] = street["grade"] * steps[:2, 1]
    center[2] = street["grade"] * center[1] + rng.normal(0, 0.1)
    grid = Grid(center - np.array(shape) / 2 @ steps[:2], steps, shape)
    drop_probability = rng.choice([0, 0, 0, 0.15])
    bands_by_date = [
        [band for band in bands if rng.random() >= drop_probability] or bands
        for bands in bands_by_date
    ]
    return Sample(compute_features(bands_by_date, grid), *_build_targets(street, grid))


def _build_targets(street: _Street, grid: Grid) -> list[np.ndarray]:
    shape = (*(side // STRIDE for side in grid.shape), LEVEL_COUNT // STRIDE)
    change, weight = np.zeros(shape[:2], np.float32), np.ones(shape[:2], np.float32)
    existence, size = np.zeros((2, *shape[:2]), np.float32), np.zeros((3, *shape[:2]), np.float32)
    centers = np.zeros((2, 2, *shape[:2]), np.float32)
    occupancy = np.zeros((2, 3, *shape), np.float32)
    cells = np.moveaxis(np.indices((shape[0], shape[1])), 0, -1) + 0.5
    object_cells = grid.convert_to_indices(street["centers"])[:, :2] / STRIDE
    is_near = (abs(object_cells - np.array(shape[:2]) / 2) < np.array(shape[:2]) / 2 + 8).all(1)
    for index in np.flatnonzero(is_near & (street["classes"] != "building")):
        points = street["points"][index]
        exists = np.isfinite(points[:, 0, 0])
        is_transient = int(street["classes"][index] in TRANSIENT_CLASSES)
        squared_distances = np.square(cells - object_cells[index]).sum(axis=-1)
        peak = np.exp(-squared_distances / (2 * _CENTER_SIGMA_CELLS**2))
        for part in np.flatnonzero(exists[: 3 - is_transient]):
            voxels = np.floor(grid.convert_to_indices(points[part]) / STRIDE).astype(int)
            x, y, z = voxels[((voxels >= 0) & (voxels < shape)).all(axis=1)].T
            if part == 2:
                occupancy[:, 2, x, y, z] = 1
                continue
            occupancy[part, is_transient, x, y, z] = 1
            if street["names"][index] != "car":
                centers[part, is_transient] = np.maximum(centers[part, is_transient], peak)
        if is_transient or not exists[2]:
            continue
        if not street["visible_counts"][index].all():
            weight[(peak > 0.1) & (change < 0.1)] = _HIDDEN_CHANGE_WEIGHT
            continue
        is_nearest = peak > change
        heights_m = points[2, :, 2] - street["grade"] * points[2, :, 1]
        extent_m = np.ptp(points[2, :, :2], axis=0).max(), heights_m.min(), heights_m.max()
        size[:, is_nearest] = np.array(extent_m)[:, None]
        existence[:, is_nearest] = exists[:2, None]
        change[is_nearest], weight[is_nearest & (peak > 0.1)] = peak[is_nearest], 1
    return [change, existence, size, centers, occupancy, weight]
