"""Time and memory of `panochange evaluate`, and the chance level of its survey scores."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from panochange.datasets.drives import read_gps_bias_deg
from panochange.datasets.image_pairs import ImagePair, read_image_pairs
from panochange.evaluation.located_changes import LocatedScores, score_located_changes
from panochange.geometry.geodesy import convert_from_local, convert_to_local
from panochange.io.tables import read_table
from panochange.results.located_changes import LocatedChange
from panochange.simulation.drive import simulate_drive

from .timing import PANOCHANGE_COMMAND, get_data_directory, measure_process, print_row


def write_copies(
    pairs: list[ImagePair], root: Path, copy_count: int, size: tuple[int, int] | None = None
) -> None:
    """Repeat the pairs, each with a noisy score map. `size` enlarges the masks and the maps."""
    rng = np.random.default_rng(0)
    for name in ("set/t0", "set/t1", "set/mask", "scores"):
        (root / name).mkdir(parents=True)
    for pair in pairs:
        mask = Image.fromarray(pair.read_ground_truth().changed)
        score = np.uint8(np.asarray(mask) * 100 + rng.integers(0, 156, mask.size[::-1]))
        for name, image in (("mask.png", mask), ("score.png", Image.fromarray(score))):
            image.resize(size or image.size, Image.Resampling.NEAREST).save(
                root / name, compress_level=1
            )
        sources = {"set/t0": pair.t0, "set/t1": pair.t1}
        sources |= {"set/mask": root / "mask.png", "scores": root / "score.png"}
        for index in range(copy_count):
            for directory, source in sources.items():
                shutil.copy(source, root / directory / f"{pair.name}-{index}{source.suffix}")


def measure_evaluation(name: str, root: Path, *arguments: object) -> None:
    seconds, peak_mb = measure_process(
        *PANOCHANGE_COMMAND, "evaluate", *arguments, "--out", root / "out"
    )
    print_row(name, f"{seconds:.1f} s, {peak_mb:.0f} MB")


def measure_chance_scores(root: Path, record_count: int = 12) -> LocatedScores:
    """Return the pooled scores of random records on the sidewalks of the drives in `root`."""
    columns = {"longitude": (), "latitude": ()}
    degrees = read_table(root / "true_poses.csv", columns).parse_numbers(*columns)
    origin = tuple(degrees.mean(axis=0) + read_gps_bias_deg(root))
    frames_m = convert_to_local(degrees, tuple(degrees.mean(axis=0)))
    axes = np.linalg.svd(frames_m)[2]  # along and across the street
    half_length_m, rng, matches = abs(frames_m @ axes[0]).max(), np.random.default_rng(0), []
    for _ in range(20):
        offsets_m = rng.uniform((-half_length_m, 6), (half_length_m, 9), (record_count, 2))
        offsets_m[:, 1] *= rng.choice([-1, 1], record_count)
        records = [
            LocatedChange(id="", kind="changed", longitude=longitude, latitude=latitude)
            for longitude, latitude in convert_from_local(offsets_m @ axes, origin)
        ]
        matches += score_located_changes(root, records).matches
    return LocatedScores(matches)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        simulate_drive(directory, frames=12, width=64)
        scores = measure_chance_scores(Path(directory))
    print_row(
        "12 random records on the sidewalks of a simulated drive",
        f"precision {scores.precision:.2f}, recall {scores.recall:.2f}, "
        f"duplicates {scores.duplicate_share:.0%}, error {scores.median_position_error_m:.1f} m",
    )
    pairs = read_image_pairs(get_data_directory() / "pcd")
    cases = {
        "80 score maps of 1024x224": (pairs, 1, None),
        "800 score maps of 1024x224": (pairs, 10, None),
        "20 score maps of 4096x1152": (pairs[:20], 1, (4096, 1152)),
    }
    for name, (selected, copy_count, size) in cases.items():
        with tempfile.TemporaryDirectory() as directory:
            root = Path(directory)
            write_copies(selected, root, copy_count, size)
            arguments = root / "set", "--predictions", root / "scores", "--out-of-fold"
            measure_evaluation(f"`evaluate`, {name}, out of fold", root, *arguments)
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        measure_process(
            *PANOCHANGE_COMMAND, "simulate", root / "set", "--scenes", 1, "--split", "test"
        )
        arguments = root / "set", "--method", "range", "--method", "geometric"
        measure_evaluation(
            "`evaluate`, a simulated scene, `range` and `geometric`", root, *arguments
        )


if __name__ == "__main__":
    main()
