"""Accuracy of `classify_clusters` against PandaSet's per-point classes.

python -m benchmarks.cluster_classes

The rules were tuned on the first 45 m of the drive in `even.laz`. The held-out part is the rest of
the drive in `odd.laz`; some moving vehicles occur in both.
"""

from pathlib import Path

import laspy
import numpy as np

from panochange import read_cloud
from panochange.clouds.comparison import CloudPair
from panochange.clouds.residuals import PreparedScan
from panochange.clouds.voxel_cloud import VoxelCloud, split_by_label
from panochange.labels import TRANSIENT_CLASSES
from panochange.objects.semantics import classify_clusters

from .timing import get_data_directory, print_row

DEVELOPMENT_LENGTH_M = 45
FRAGMENTS_PER_CLASS = 60
# PandaSet's class 4, "reflection", is mostly the capture vehicle's roof.
CLASS_IDS = {
    "vehicle": (4, *range(13, 30)),
    "person": (30, 31),
    "vegetation": (5,),
    "building": (41,),
    "furniture": (*range(34, 41), 42),
}


def read_split(directory: Path, is_development: bool) -> tuple[PreparedScan, np.ndarray]:
    """Return a part of the drive, and the class name of each of its voxels."""
    path = directory / ("even.laz" if is_development else "odd.laz")
    cloud, class_ids = read_cloud(path), np.array(laspy.read(path).user_data)
    start, end = read_cloud(directory / "even.laz").scanner[[0, -1]]
    distance_m = (cloud.xyz - start) @ (end - start) / np.linalg.norm(end - start)
    mask = (distance_m < DEVELOPMENT_LENGTH_M) == is_development
    cloud = cloud.subset(mask)
    scan = CloudPair(cloud, cloud.subset(np.arange(0, len(cloud), 50)), align=False).scans[0]
    class_ids = class_ids[mask][scan.voxel_cloud.source_indices]
    conditions = [np.isin(class_ids, ids) for ids in CLASS_IDS.values()]
    return scan, np.select(conditions, list(CLASS_IDS), "ground")


def build_clusters(scan: PreparedScan, classes: np.ndarray) -> dict[str, list[np.ndarray]]:
    """Return the connected objects up to 9 m long, and random fragments of each class."""
    points = scan.voxel_cloud.points
    elevated = np.flatnonzero(
        (scan.ground.compute_height_above(points) > 0.28) & (classes != "ground")
    )
    voxels = VoxelCloud(points[elevated], np.zeros(3), 0.2)
    segments = split_by_label(voxels.label_clusters(12, 0.45)[voxels.voxel_indices])
    objects = [
        elevated[s]
        for s in segments
        if len(s) >= 40 and np.ptp(points[elevated[s]], axis=0).max() < 9
    ]
    rng, fragments = np.random.default_rng(0), []
    for name in CLASS_IDS:
        for index in rng.permutation(elevated[classes[elevated] == name])[:FRAGMENTS_PER_CLASS]:
            distance_m, neighbors = scan.voxel_cloud.find_nearest(points[[index]], 150, 0.5)
            fragments.append(neighbors[np.isfinite(distance_m) & (classes[neighbors] == name)])
    return {"objects": objects, "fragments": [f for f in fragments if len(f) >= 15]}


def main() -> None:
    for split in ("development", "held out"):
        scan, classes = read_split(get_data_directory() / "pandaset", split == "development")
        for kind, clusters in build_clusters(scan, classes).items():
            counts = (np.unique_counts(classes[cluster]) for cluster in clusters)
            expected = np.array([values[sizes.argmax()] for values, sizes in counts])
            predicted = np.array(classify_clusters(scan, clusters))
            is_transient, is_marked = (np.isin(c, TRANSIENT_CLASSES) for c in (expected, predicted))
            print_row(
                f"Cluster classes, {split}, {kind}",
                f"{np.sum(is_marked & is_transient)} of {is_transient.sum()} transient and "
                f"{np.sum(is_marked & ~is_transient)} of {np.sum(~is_transient)} static marked "
                f"transient; {np.mean(expected == predicted):.0%} with the right class",
            )


if __name__ == "__main__":
    main()
