"""Speed and memory of projecting and comparing point clouds.

python -m benchmarks.clouds [--large]
"""

import logging
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import laspy
import numpy as np

from panochange import compare_clouds, project, read_cloud
from panochange.clouds.cloud import Cloud
from panochange.clouds.rendering.zbuffer import Viewport, ZBuffer
from panochange.geometry.pose import Pose

from .timing import (
    PANOCHANGE_COMMAND,
    get_data_directory,
    measure_process,
    measure_seconds,
    print_row,
)

VIEWPOINT = np.array([500_000.0, 5_000_000.0, 2.0])
WIDTH = 4096
VIEWPORT = Viewport(Pose.from_angles(VIEWPOINT), (WIDTH // 2, WIDTH))


def generate_street(point_count: int, seed: int = 0) -> np.ndarray:
    """Return (N, 3) unordered points on a road and two facades around VIEWPOINT."""
    rng = np.random.default_rng(seed)
    across, along = rng.uniform(-25, 25, point_count), rng.normal(0, 25, point_count)
    height = (abs(across) - 10).clip(0) - 2
    return np.column_stack([across.clip(-10, 10), along, height]) + VIEWPOINT


def render_by_sorting(xyz: np.ndarray) -> np.ndarray:
    """Return the index panorama by the reference algorithm: draw from far to near, in float64."""
    x, y, z = (xyz - VIEWPOINT).T
    range_m = np.sqrt(x * x + y * y + z * z)
    column = ((np.arctan2(x, y) / (2 * np.pi) + 0.5) * WIDTH).astype(int) % WIDTH
    row = np.minimum((np.arccos(z / range_m) / np.pi * (WIDTH // 2)).astype(int), WIDTH // 2 - 1)
    order = np.argsort(-range_m)
    index = np.full(WIDTH // 2 * WIDTH, -1)
    index[(row * WIDTH + column)[order]] = order
    return index.reshape(-1, WIDTH)


def measure_projection() -> None:
    xyz = generate_street(10_000_000)
    agreement = (ZBuffer(VIEWPORT).add_points(xyz).index == render_by_sorting(xyz)).mean()
    seconds = measure_seconds(lambda: ZBuffer(VIEWPORT).add_points(xyz), warm_up=False)
    reference_s = measure_seconds(lambda: render_by_sorting(xyz), warm_up=False)
    print_row(
        "Z-buffer against sorting, 10 M points",
        f"{seconds:.2f} s against {reference_s:.2f} s: {reference_s / seconds:.1f}x; "
        f"{agreement:.2%} the same",
    )
    seconds = measure_seconds(lambda: project(Cloud(xyz), VIEWPOINT, WIDTH), 1, warm_up=False)
    print_row("`project` with filling and shading, 10 M points", f"{seconds:.2f} s")


def measure_comparison() -> None:
    with chdir(tempfile.gettempdir()):  # py4dgeo creates a log file in the working directory
        import py4dgeo
    logging.disable(logging.INFO)
    directory = get_data_directory() / "clouds/amsterdam-street"
    clouds = [read_cloud(directory / f"pass{number}.laz") for number in (1, 2)]

    def run_py4dgeo() -> None:
        first, second = (py4dgeo.Epoch(cloud.xyz) for cloud in clouds)
        py4dgeo.C2C((first, second)).run()
        py4dgeo.C2C((second, first)).run()

    seconds = measure_seconds(lambda: compare_clouds(*clouds, "c2c"), 5)
    reference_s = measure_seconds(run_py4dgeo, 5)
    print_row(
        "`c2c` with registration against py4dgeo, Amsterdam",
        f"{seconds:.2f} s against {reference_s:.2f} s: {seconds / reference_s:.2f} of its time",
    )
    seconds = measure_seconds(lambda: compare_clouds(*clouds), warm_up=False)
    print_row("`range`, Amsterdam", f"{seconds:.2f} s")


def measure_streaming(millions: int = 100) -> None:
    header = laspy.LasHeader(point_format=2)
    header.offsets, header.scales = VIEWPOINT, np.full(3, 0.001)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "large.laz")
        with laspy.open(path, "w", header=header) as writer:
            for seed in range(millions):
                points = laspy.ScaleAwarePointRecord.zeros(1_000_000, header=header)
                points.x, points.y, points.z = generate_street(len(points), seed).T
                points.red = points.green = points.blue = points.array["Y"] // 500 % 2 * 100 + 80
                writer.write_points(points)
        seconds, peak_mb = measure_process(
            *PANOCHANGE_COMMAND, "project", path, "--at", *VIEWPOINT, "--out", f"{path}.out"
        )
    print_row(f"`project`, {millions} M points of LAZ", f"{peak_mb:.0f} MB, {seconds:.0f} s")


if __name__ == "__main__":
    if "--large" in sys.argv:
        measure_streaming()
    else:
        measure_projection()
        measure_comparison()
