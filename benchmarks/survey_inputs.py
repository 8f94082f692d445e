"""Reading and pairing drives: `python -m benchmarks.survey_inputs [PART]`.

The parts are sequence (the default), sequence-scale, tables and video.
"""

import sys
import tempfile
import time
import tracemalloc
from collections.abc import Sequence
from pathlib import Path

import av
import numpy as np
from PIL import Image

from panochange.images.settings import Settings
from panochange.io.tables import read_table, write_table
from panochange.survey.inputs.drives import read_drive
from panochange.survey.inputs.place_features import Keyframes, PlaceEncoder
from panochange.survey.options import Sources
from panochange.survey.planning import build_plan
from panochange.survey.sequence_alignment import align_keyframes

from .timing import get_data_directory, measure_seconds, print_row

TOLERANCE = 3  # frames


def align_cells(cells0: Sequence[np.ndarray], cells1: Sequence[np.ndarray]) -> dict[int, int]:
    """Align two encoded drives."""
    with tempfile.TemporaryFile() as file0, tempfile.TemporaryFile() as file1:
        return align_keyframes(
            Keyframes(enumerate(cells0), file0), Keyframes(enumerate(cells1), file1)
        )


def measure_sequence_accuracy(_directory: Path) -> None:
    """Score `by_sequence` on the Berlin A100, whole and with frames removed or repeated."""
    root = get_data_directory() / "berlin" / "a100"
    sources = Sources(root / "before", root / "after", by_sequence=True)
    truth_cells = read_table(root / "truth.csv", {"after": ()}).get_cells("after")
    truth = np.array([int(Path(name).stem) for name in truth_cells])
    encoder, start_s = PlaceEncoder(Settings()), time.process_time()
    cells0, cells1 = (
        [cells for _, cells in encoder.encode_drive(read_drive(sources, side))]
        for side in ("before", "after")
    )
    frame_ms = 1000 * (time.process_time() - start_s) / (len(cells0) + len(cells1))
    print_row("Encoding for by_sequence", f"{frame_ms:.0f} CPU ms per frame")
    all0, all1 = list(range(len(cells0))), list(range(len(cells1)))
    for name, (indices0, indices1) in {
        "whole": (all0, all1),
        "a stop of 30 frames in each drive": (sorted(all0 + [20] * 30), sorted(all1 + [50] * 30)),
        "every third later frame": (all0, all1[::3]),
        "every third earlier frame": (all0[::3], all1),
        "later drive reversed": (all0, all1[::-1]),
        "partial overlap": (all0[:55], all1[25:]),
        "a detour": (all0, all1[:25] + all1[50:]),
        "no overlap": (all0[:35], all1[45:]),
    }.items():
        partners = align_cells([cells0[i] for i in indices0], [cells1[i] for i in indices1])
        errors = np.abs(truth[indices0, None] - indices1)
        correct_count = sum(
            errors[i, j] <= TOLERANCE for i, j in partners.items() if errors[i].min() <= 1
        )
        outside = np.flatnonzero(errors.min(axis=1) > TOLERANCE)
        print_row(
            f"Berlin A100, {name}",
            f"{correct_count} of {(errors.min(axis=1) <= 1).sum()} frames within {TOLERANCE} of "
            f"the truth; {sum(i in partners for i in outside)} of {len(outside)} outside the "
            "overlap are paired",
        )


def measure_sequence_scaling(_directory: Path, frame_counts: Sequence[int] = (300, 3000)) -> None:
    """Time the alignment, without the encoding, on random features of the real size."""
    for frame_count in frame_counts:
        rng = np.random.default_rng(0)
        facade = rng.standard_normal((12, 5 * frame_count + 16, 128), np.float32)
        drives = [
            [date[:, 5 * n : 5 * n + 16] for n in range(frame_count)]
            for date in (facade, facade + rng.standard_normal(facade.shape, np.float32))
        ]
        tracemalloc.start()
        start_s = time.process_time()
        partners = align_cells(*drives)
        frame_ms = 1000 * (time.process_time() - start_s) / frame_count
        peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        correct_count = sum(i == j for i, j in partners.items())
        print_row(
            f"Alignment of {frame_count} synthetic frames per drive, with memory tracing",
            f"{frame_ms:.0f} CPU ms per frame, {peak_mb:.0f} MB, {correct_count} correct",
        )


def measure_table_pairing(directory: Path, row_count: int = 100_000) -> None:
    """Time the plan from two tables in projected coordinates, with empty image files."""
    for name, count, pattern in (
        ("unique names", row_count, "{n}.jpg"),
        ("names that repeat across directories", row_count // 20, "{street}/{step}.jpg"),
        ("names that repeat across directories", row_count // 5, "{street}/{step}.jpg"),
    ):
        rng, root = np.random.default_rng(0), directory / str(count)
        names = [pattern.format(n=n, street=n // 20, step=n % 20) for n in range(count)]
        grid_m = np.column_stack(np.divmod(np.arange(count), 1000)) * (50, 5)
        for drive in ("before", "after"):
            xy = (grid_m + rng.normal((400_000, 5_800_000), 1.5, (count, 2))).round(2).tolist()
            prefix = "D:/cards/" if "/" in pattern else ""
            rows = [(prefix + names[n], x, y, n % 360) for n, (x, y) in enumerate(xy)]
            write_table(root / f"{drive}.csv", ("file", "x", "y", "heading"), rows)
            for file in names:
                (root / drive / file).parent.mkdir(parents=True, exist_ok=True)
                (root / drive / file).touch()
        start_s = time.process_time()
        build_plan(Sources(root / "before.csv", root / "after.csv", crs="EPSG:32633"))
        print_row(
            f"Two tables of {count:,} positions with {name}, read and paired",
            f"{time.process_time() - start_s:.1f} CPU s",
        )


def measure_video_sampling(directory: Path) -> None:
    """Time the extraction from 2 s of 3840x1920 H.264 at 30 frames per second and 10 m/s."""
    with Image.open(next((get_data_directory() / "panoramas").glob("*.jpg"))) as image:
        rgb = np.asarray(image.resize((3840, 1920)))
    with av.open(directory / "ride.mp4", "w") as container:
        stream = container.add_stream("h264", 30, {"preset": "ultrafast"}, width=3840, height=1920)
        for index in range(61):
            frame = av.VideoFrame.from_ndarray(np.roll(rgb, 8 * index, axis=1), "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    points = "".join(
        f'<trkpt lat="{n * 9e-5:.5f}" lon="1"><time>2024-01-01T00:00:0{n}Z</time></trkpt>'
        for n in range(3)
    )
    (directory / "ride.gpx").write_text(f"<gpx><trk><trkseg>{points}</trkseg></trk></gpx>")
    sources = Sources(directory / "ride.mp4")
    seconds = measure_seconds(lambda: read_drive(sources, "before", (), directory), 1, False)
    print_row("Sampling 2 s of 3840x1920 video every 3 m", f"{seconds:.1f} s")


if __name__ == "__main__":
    parts = {
        "sequence": measure_sequence_accuracy,
        "sequence-scale": measure_sequence_scaling,
        "tables": measure_table_pairing,
        "video": measure_video_sampling,
    }
    with tempfile.TemporaryDirectory() as temporary_directory:
        parts[sys.argv[1] if len(sys.argv) > 1 else "sequence"](Path(temporary_directory))
