"""PandaSet's even and odd sweeps, with inserted boxes and deleted street furniture."""

from dataclasses import dataclass
from pathlib import Path

import laspy
import numpy as np
from scipy.spatial import KDTree

from panochange.clouds.tiling import ComparisonTile, plan_tiles
from panochange.clouds.voxel_cloud import VoxelCloud, split_by_label

from .timing import (
    get_data_directory,
)

NAMES = ("even", "odd")
GROUND_CLASSES = range(6, 13)
VEHICLE_CLASSES = range(13, 24)
FURNITURE_CLASSES = (34, 35, 36, 37, 38, 39, 40, 42)
FIXED_CLASSES = (5, *GROUND_CLASSES, *FURNITURE_CLASSES, 41)
MIN_RETURN_COUNT = 30  # an object with fewer returns counts as not scanned
BOX_SIZES_M = (
    (0.5, 0.5, 0.5),
    (0.5, 0.5, 1.0),
    (0.15, 0.15, 1.2),
    (0.8, 0.6, 1.2),
    (1.5, 0.5, 0.6),
    (1.2, 1.2, 2.2),
)


@dataclass
class Scan:
    """One date: its LAS records, its (N, 3) coordinates, and its (M, 3) sensor positions."""

    records: laspy.LasData
    xyz: np.ndarray
    trajectory: np.ndarray

    @property
    def classes(self) -> np.ndarray:
        return np.asarray(self.records.user_data)

    def write(self, path: Path, selection: np.ndarray | slice = slice(None)) -> None:
        records = laspy.LasData(self.records.header, self.records.points[selection].copy())
        records.xyz = self.xyz[selection]
        path.parent.mkdir(exist_ok=True)
        records.write(path)

    def write_trajectory(self, stem: Path) -> None:
        np.savetxt(
            f"{stem}.trajectory.csv", self.trajectory, "%.3f", ",", header="x,y,z", comments=""
        )


@dataclass
class Edit:
    """An object that only one date has."""

    kind: str
    center: np.ndarray  # (2,)
    radius_m: float
    is_real: bool
    is_on_border: bool


def read_scans() -> list[Scan]:
    """Return the even and the odd sweeps."""
    scans = []
    for name in NAMES:
        path = get_data_directory() / "pandaset" / f"{name}.laz"
        records = laspy.read(path)
        trajectory = np.loadtxt(path.with_suffix(".trajectory.csv"), delimiter=",", skiprows=1)
        scans.append(Scan(records, records.xyz, trajectory[:, :3]))
    return scans


def insert_box(scan: Scan, bounds: np.ndarray, rng: np.random.Generator) -> bool:
    """Move the returns whose rays cross a box onto it, unless they are too few.

    The files do not record each return's sweep, so a ray starts at one of the nearest sensors.
    """
    near = np.flatnonzero((abs(scan.xyz[:, :2] - bounds[0, :2]) < 20).all(axis=1))
    nearest = KDTree(scan.trajectory).query(bounds.mean(axis=0), 6)[1]
    origins = scan.trajectory[rng.choice(nearest, len(near))]
    rays = scan.xyz[near] - origins
    with np.errstate(divide="ignore", invalid="ignore"):
        low, high = (bounds[:, None] - origins) / rays
    enter, leave = np.minimum(low, high).max(axis=1), np.maximum(low, high).min(axis=1)
    is_hit = (enter < leave) & (enter > 0) & (enter < 1)
    if is_hit.sum() < MIN_RETURN_COUNT:
        return False
    hits = origins[is_hit] + enter[is_hit, None] * rays[is_hit]
    scan.xyz[near[is_hit]] = hits + rng.normal(0, 0.015, hits.shape)
    scan.records.user_data[near[is_hit]] = 0
    return True


def edit_scans(scans: list[Scan], rng: np.random.Generator) -> list[Edit]:
    """Insert boxes on clear ground and delete real street furniture, each at a random date."""
    xyz, classes = (
        np.concatenate([getattr(s, name) for s in scans]) for name in ("xyz", "classes")
    )
    is_ground = np.isin(classes, GROUND_CLASSES)
    ground, path = xyz[is_ground][::10], KDTree(scans[0].trajectory[:, :2])
    ground_tree, edits = KDTree(ground[:, :2]), []
    height_m = xyz[:, 2] - ground[ground_tree.query(xyz[:, :2])[1], 2]
    cells, counts = np.unique((xyz[::10, :2] // 10).astype(int), axis=0, return_counts=True)
    tiles = plan_tiles([dict(zip(map(tuple, cells.tolist()), 10 * counts // 2, strict=True))] * 2)

    # Real objects: clusters of furniture that stand on the ground and touch no other object.
    furniture = np.flatnonzero(np.isin(classes, FURNITURE_CLASSES))
    others = KDTree(xyz[~is_ground & ~np.isin(classes, FURNITURE_CLASSES)][::3])
    voxels = VoxelCloud(xyz[furniture], xyz[0], 0.15)
    is_kept = np.ones(len(xyz), bool)
    for members in split_by_label(voxels.label_clusters(20, 0.5)[voxels.voxel_indices]):
        indices = furniture[members]
        low, high = xyz[indices].min(axis=0), xyz[indices].max(axis=0)
        center, radius_m = (low + high)[:2] / 2, np.linalg.norm((high - low)[:2]) / 2
        is_standing = height_m[indices].min() < 0.3 and height_m[indices].max() >= 0.5
        if not is_standing or len(indices) < 4 * MIN_RETURN_COUNT or radius_m > 1:
            continue
        if path.query(center)[0] < 15 and (others.query(xyz[indices])[0] < 0.2).mean() < 0.1:
            epoch = rng.integers(2)
            is_kept[indices[(indices >= len(scans[0].xyz)) == epoch]] = False
            is_on_border = measure_border_distance_m(tiles, center[None])[0] < radius_m
            edits.append(Edit(("added", "removed")[epoch], center, radius_m, True, is_on_border))
    for scan, mask in zip(scans, np.split(is_kept, [len(scans[0].xyz)]), strict=True):
        scan.records.points, scan.xyz = scan.records.points[mask], scan.xyz[mask]

    obstacles = KDTree(xyz[~is_ground & (height_m < 2.5)][::3, :2])
    candidates = ground[(path.query(ground[:, :2])[0] < 15) & (path.query(ground[:, :2])[0] > 3)]
    candidates = rng.permutation(candidates)
    is_on_border = measure_border_distance_m(tiles, candidates) < 0.1
    for points, max_count, on_border in (
        (candidates[is_on_border], 8, True),
        (candidates[~is_on_border], 18, False),
    ):
        count = 0
        for point, clearance_m in zip(points, obstacles.query(points[:, :2])[0], strict=True):
            size_m = np.array(BOX_SIZES_M[len(edits) % len(BOX_SIZES_M)])
            radius_m = np.hypot(*size_m[:2]) / 2
            if count == max_count or clearance_m < radius_m + 0.3:
                continue
            if any(np.linalg.norm(edit.center - point[:2]) < 3 for edit in edits):
                continue
            bounds, epoch = point + size_m * [[-0.5, -0.5, 0], [0.5, 0.5, 1]], rng.integers(2)
            if insert_box(scans[epoch], bounds, rng):
                edits.append(
                    Edit(("removed", "added")[epoch], point[:2], radius_m, False, on_border)
                )
                count += 1
    return edits


def measure_border_distance_m(tiles: list[ComparisonTile], points: np.ndarray) -> np.ndarray:
    """Return the distance from each point to the nearest grid line that bounds a tile."""
    lines = np.vstack([tile.core_bounds for tile in tiles])
    return abs(points[:, None, :2] - lines).min(axis=(1, 2))
