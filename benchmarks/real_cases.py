"""Edited real data: object changes made in two real scans of one street.

Each object is present in both scans. A case keeps it, or deletes or alters it in one scan; in half
the cases one scan is also subsampled and shifted. The Amsterdam objects are model-labelled, from
plan and elevation views. The PandaSet objects are selected by rule from its per-point classes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import laspy
import numpy as np
from scipy.spatial.transform import Rotation

from panochange.clouds.cloud import Cloud
from panochange.clouds.voxel_cloud import VoxelCloud, split_by_label

CONTEXT_RADIUS_M = 10
PANDASET_FURNITURE = (36, 37, 38, 39, 40, 42)  # signs, cones, barriers, bins, other static objects
PANDASET_GROUND = range(6, 13)


@dataclass(frozen=True)
class Footprint:
    """An object's footprint: the points within `radius_m` of a segment with that half-axis."""

    name: str
    x: float
    y: float
    radius_m: float
    half_axis_m: tuple[float, float] = (0, 0)

    def contains(self, xyz: np.ndarray) -> np.ndarray:
        offsets, axis = xyz[:, :2] - (self.x, self.y), np.array(self.half_axis_m)
        projections = np.clip(offsets @ axis / max(axis @ axis, 1e-9), -1, 1)
        return np.linalg.norm(offsets - projections[:, None] * axis, axis=1) < self.radius_m


AMSTERDAM_SPLITS = {
    "development": (
        Footprint("bench, north", 119330.39, 485148.19, 0.55, (0.35, -0.8)),
        Footprint("tree, thin", 119332.45, 485144.41, 0.35),
        Footprint("tree in weeds, south", 119336.74, 485134.35, 0.85),
        Footprint("tree among bicycles", 119327.29, 485142.39, 0.26),
        Footprint("lamp between scooters", 119332.15, 485137.83, 0.28),
        Footprint("potted shrub", 119313.91, 485144.15, 0.42),
        Footprint("post with bicycles", 119321.86, 485136.15, 0.12),
    ),
    "held-out": (
        Footprint("bench, south", 119337.46, 485131.74, 0.55, (0.35, -0.8)),
        Footprint("litter bin", 119331.37, 485146.17, 0.35),
        Footprint("tree, leaning", 119331.37, 485132.30, 0.65),
        Footprint("tree in weeds, north", 119340.17, 485145.42, 1.1),
        Footprint("lamp among chairs", 119323.06, 485126.50, 0.25),
        Footprint("post by the terrace, north", 119318.81, 485146.87, 0.17),
        Footprint("post by the terrace, south", 119319.35, 485145.49, 0.17),
    ),
}
SPLITS = (*AMSTERDAM_SPLITS, "pandaset")
ALTERATIONS = ("shortened", "given a plate", "tilted", "enlarged")


@dataclass(frozen=True)
class Case:
    name: str
    edit: str
    is_degraded: bool
    clouds: tuple[Cloud, Cloud]
    position: np.ndarray
    label: str


def generate_cases(data_directory: Path, split: str, seed: int = 0) -> Iterator[Case]:
    """Yield ten cases per object: three unchanged, two removed, two added and three altered."""
    if split == "pandaset":
        scans, is_ground, footprints = _read_pandaset(data_directory / "pandaset")
    else:
        directory = data_directory / "clouds/amsterdam-street"
        scans = [np.array(laspy.read(directory / f"pass{n}.laz").xyz) for n in (1, 2)]
        is_ground, footprints = [np.zeros(len(xyz), bool) for xyz in scans], AMSTERDAM_SPLITS[split]
    for index, footprint in enumerate(footprints):
        rng = np.random.default_rng([seed, SPLITS.index(split), index])
        center = footprint.x, footprint.y
        masks = [np.hypot(*(xyz[:, :2] - center).T) < CONTEXT_RADIUS_M for xyz in scans]
        crops = [xyz[mask] for xyz, mask in zip(scans, masks, strict=True)]
        heights = np.concatenate([xyz[footprint.contains(xyz), 2] for xyz in crops])
        base = np.array([*center, np.percentile(heights, 0.5)])
        first, second, third = (ALTERATIONS[(index + step) % 4] for step in range(3))
        random_epochs = rng.integers(2, size=6)
        # The edit, the epoch that is edited, and the epoch that is subsampled and shifted.
        variants = [
            *(("kept", 0, degraded) for degraded in (None, 0, 1)),
            *(("deleted", 1, degraded) for degraded in (None, random_epochs[0])),
            *(("deleted", 0, degraded) for degraded in (None, random_epochs[1])),
            (first, random_epochs[2], None),
            (second, random_epochs[3], None),
            (third, random_epochs[4], random_epochs[5]),
        ]
        for edit, edited, degraded in variants:
            points = list(crops)
            inside = footprint.contains(points[edited]) & ~is_ground[edited][masks[edited]]
            edited_points = base + _apply_edit(points[edited][inside] - base, edit, rng)
            points[edited] = np.concatenate([points[edited][~inside], edited_points])
            if degraded is not None:
                points[degraded] = _subsample_and_shift(points[degraded], rng)
            labels = {"kept": "nochange", "deleted": ("added", "removed")[edited]}
            clouds, label = (Cloud(points[0]), Cloud(points[1])), labels.get(edit, "change")
            yield Case(footprint.name, edit, degraded is not None, clouds, base, label)


def _read_pandaset(directory: Path) -> tuple[list[np.ndarray], list[np.ndarray], list[Footprint]]:
    """Return both scans, their ground masks, and every compact, well-sampled piece of furniture."""
    files = [laspy.read(directory / f"{name}.laz") for name in ("even", "odd")]
    scans, classes = [np.array(f.xyz) for f in files], [np.array(f.user_data) for f in files]
    is_ground = [np.isin(values, PANDASET_GROUND) for values in classes]
    ground, furniture = scans[0][is_ground[0]], scans[0][np.isin(classes[0], PANDASET_FURNITURE)]
    voxels = VoxelCloud(furniture, furniture[0], 0.1)
    footprints = []
    for cluster in split_by_label(voxels.label_clusters(12, 0.3)[voxels.voxel_indices]):
        xyz = furniture[cluster]
        if len(xyz) < 300 or np.ptp(xyz[:, 2]) < 0.7:
            continue
        x, y = (xyz[:, :2].min(axis=0) + xyz[:, :2].max(axis=0)) / 2
        radius_m = np.hypot(*(xyz[:, :2] - (x, y)).T).max() + 0.05
        ground_z = ground[np.hypot(*(ground[:, :2] - (x, y)).T).argmin(), 2]
        if radius_m < 0.9 and xyz[:, 2].min() < ground_z + 0.3:
            footprints.append(Footprint(f"object at {x:.1f} {y:.1f}", x, y, radius_m))
    return scans, is_ground, footprints


def _apply_edit(points: np.ndarray, edit: str, rng: np.random.Generator) -> np.ndarray:
    """Edit an object whose base is at the origin."""
    height_m = np.percentile(points[:, 2], 99)
    bearing = rng.uniform(0, 2 * np.pi)
    lateral, up = np.array([np.cos(bearing), np.sin(bearing), 0]), np.array([0, 0, 1])
    if edit == "deleted":
        return points[:0]
    if edit == "shortened":
        return points[points[:, 2] < 0.6 * height_m]
    if edit == "enlarged":
        return points * 1.3
    if edit == "tilted":
        return Rotation.from_rotvec(20 * np.cross(up, lateral), degrees=True).apply(points)
    if edit == "given a plate":  # 0.6 x 0.45 m, attached to the outermost point of the upper half
        upper = points[(points[:, 2] > 0.5 * height_m) & (points[:, 2] < 0.9 * height_m)]
        anchor = upper[np.argsort(upper @ lateral)[int(0.98 * len(upper))]]
        plate = anchor + rng.uniform((0, -0.225), (0.6, 0.225), (400, 2)) @ (lateral, up)
        return np.concatenate([points, plate + rng.normal(0, 0.01, plate.shape)])
    return points


def _subsample_and_shift(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Keep a quarter of the points, shifted 10 to 25 cm horizontally and 0 to 5 cm vertically."""
    bearing, length_m = rng.uniform(0, 2 * np.pi), rng.uniform(0.1, 0.25)
    shift_m = (length_m * np.cos(bearing), length_m * np.sin(bearing), rng.uniform(-0.05, 0.05))
    return points[rng.random(len(points)) < 0.25] + shift_m
