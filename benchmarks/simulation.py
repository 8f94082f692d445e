"""Time and memory of the simulator and the demo: `python -m benchmarks.simulation`."""

import tempfile
from pathlib import Path

from .timing import PANOCHANGE_COMMAND, measure_process, print_row

COMMANDS = {
    "One scene, with 2048x1024 photos": ("simulate", "--scenes", 1),
    "Five scenes": ("simulate", "--scenes", 5),
    "Two drives of 8 frames, 1024x512": ("simulate", "--drive"),
    "The demo, with its models cached": ("demo", "--out"),
}

if __name__ == "__main__":
    for name, arguments in COMMANDS.items():
        with tempfile.TemporaryDirectory() as directory:
            seconds, peak_mb = measure_process(
                *PANOCHANGE_COMMAND, *arguments, Path(directory, "out")
            )
        print_row(name, f"{seconds:.1f} s, {peak_mb:.0f} MB")
