"""Time every feature, on typical and on large inputs: `python -m benchmarks`.

Each part runs in its own process, so that memory retained by one does not slow the next.
"""

import subprocess
import sys

PARTS = (
    *("images", "clouds", "clouds --large", "objects", "evaluation", "simulation"),
    *(
        "survey speed",
        "survey scale",
    ),
    *(f"survey_inputs {name}" for name in ("sequence", "sequence-scale", "tables", "video")),
)

print("| What | Measured |\n|---|---|", flush=True)
for part in PARTS:
    subprocess.run([sys.executable, "-m", *f"benchmarks.{part}".split()], check=True)
