"""Timing, memory measurement and output that all benchmarks share."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import psutil

PANOCHANGE_COMMAND = (sys.executable, "-c", "from panochange_cli.main import main; main()")


def get_data_directory() -> Path:
    """Return the directory of real data that PANOCHANGE_DATA names."""
    if "PANOCHANGE_DATA" not in os.environ:
        sys.exit("Set PANOCHANGE_DATA to the directory of real data; docs/results.md lists it.")
    return Path(os.environ["PANOCHANGE_DATA"]).resolve()


def measure_seconds(
    function: Callable[[], object], repeats: int = 3, warm_up: bool = True
) -> float:
    """Return the median wall time of `repeats` calls, after an untimed one if `warm_up` is set."""
    if warm_up:
        function()
    durations = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def measure_process(*command: object) -> tuple[float, float]:
    """Run a command; return its wall time in seconds and its peak memory in MB."""
    start, peak_bytes = time.perf_counter(), 0
    child = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    while child.poll() is None:
        try:
            peak_bytes = max(peak_bytes, child.memory_info().rss)
        except psutil.Error:
            break
        time.sleep(0.01)
    if child.wait():
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - start, peak_bytes / 1e6


@cache
def measure_baseline_seconds() -> float:
    """Return the time of VGG-16's convolutions on a 1024x224 pair, the unit of image timings."""
    import torch
    import torchvision

    network, pair = torchvision.models.vgg16().features.eval(), torch.rand(2, 3, 224, 1024)
    with torch.no_grad():
        return measure_seconds(lambda: network(pair))


def print_row(name: str, value: str) -> None:
    """Print a measurement as a row of a Markdown table."""
    print(f"| {name} | {value} |", flush=True)
