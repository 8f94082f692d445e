"""Speed and memory of the image methods: `python -m benchmarks.images`."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from panochange import Detector
from panochange.registry import MethodKind, list_method_names

from .timing import (
    PANOCHANGE_COMMAND,
    get_data_directory,
    measure_baseline_seconds,
    measure_process,
    measure_seconds,
    print_row,
)


def write_large_pair(directory: Path, width: int) -> list[Path]:
    """Write a real panorama, and a rolled copy in which one block is replaced."""
    with Image.open(get_data_directory() / "panoramas/amsterdam-8000x4000.jpg") as image:
        before = np.asarray(image.resize((width, width // 2)))
    after, side = np.roll(before, width // 3, axis=1), width // 20
    after[4 * side : 5 * side, :side] = after[4 * side : 5 * side, 7 * side : 8 * side]
    paths = [directory / f"{width}-{date}.jpg" for date in ("t0", "t1")]
    for path, rgb in zip(paths, (before, after), strict=True):
        Image.fromarray(rgb).save(path, quality=90)
    return paths


def compute_mask(detector: Detector, paths: list[Path]) -> np.ndarray:
    return detector(*paths).mask


def measure_warm_calls(small: list[Path], large: list[Path]) -> None:
    baseline_s = measure_baseline_seconds()
    print_row("The baseline: VGG-16's convolutions on a 1024x224 pair", f"{baseline_s:.2f} s")
    for method in list_method_names(MethodKind.IMAGE):
        detector = Detector(method)
        for size, paths, repeats in (("1024x224", small, 5), ("8000x4000", large, 1)):
            seconds = measure_seconds(partial(compute_mask, detector, paths), repeats)
            value = f"{seconds:.2f} s: {seconds / baseline_s:.2f}x the baseline"
            print_row(f"`{method}`, warm, {size}", value)


def measure_cold_commands(directory: Path, pairs: dict[str, list[Path]]) -> None:
    def measure_minimum(*command: object) -> float:
        return min(measure_process(*command)[0] for _ in range(3))

    for name, command in (
        ("`import panochange`", (sys.executable, "-c", "import panochange")),
        ("`panochange --help`", (*PANOCHANGE_COMMAND, "--help")),
    ):
        print_row(name, f"{measure_minimum(*command):.2f} s")
    torch_s = measure_minimum(sys.executable, "-c", "import torch")
    print_row("`import torch`", f"{torch_s:.2f} s")
    for size, paths in pairs.items():
        for method in ("accurate", "fast"):
            options = "--method", method, "--out", directory / "out", "--overwrite"
            seconds, peak_mb = measure_process(*PANOCHANGE_COMMAND, "detect", *paths, *options)
            value = f"{seconds:.1f} s: {seconds / torch_s:.1f}x `import torch`; {peak_mb:.0f} MB"
            print_row(f"`detect --method {method}`, cold, {size}", value)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        tsunami = get_data_directory() / "pcd/TSUNAMI"
        pairs = {
            "1024x224": [tsunami / date / "00000003.jpg" for date in ("t0", "t1")],
            "8000x4000": write_large_pair(Path(name), 8000),
            "16384x8192": write_large_pair(Path(name), 16384),
        }
        measure_warm_calls(pairs["1024x224"], pairs["8000x4000"])
        measure_cold_commands(Path(name), pairs)
