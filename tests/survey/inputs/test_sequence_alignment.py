import io
import shutil
from pathlib import Path

import numpy as np
import pytest

from panochange import PanochangeError
from panochange.survey import sequence_alignment
from panochange.survey.inputs.place_features import Keyframes
from panochange.survey.options import Sources
from panochange.survey.planning import build_plan

from ...helpers.drives import read_csv
from .helpers import AFTER, BEFORE, write_text

CELLS_PER_STEP = 5


def create_keyframes(positions, seed):
    """Encode a camera that slides along a facade of random features, with noise for each date."""
    facade = np.random.default_rng(0).normal(size=(10, 1600, 24))
    facade += np.random.default_rng(seed).normal(0, 0.6, facade.shape)
    rng = np.random.default_rng(seed + 10)
    views = (facade[:, CELLS_PER_STEP * p : CELLS_PER_STEP * p + 16] for p in positions)
    cells = ((view + rng.normal(0, 0.1, view.shape)).astype(np.float32) for view in views)
    return Keyframes(enumerate(cells), io.BytesIO())


def align_positions(positions0, positions1):
    keyframes = create_keyframes(positions0, 1), create_keyframes(positions1, 2)
    partners = sequence_alignment.align_keyframes(*keyframes)
    return [(positions0[i], positions1[j]) for i, j in partners.items()]


@pytest.mark.parametrize(
    ("positions0", "positions1"),
    [
        ([*range(20), *[20] * 30, *range(21, 40)], [*range(10), *[10] * 40, *range(11, 40)]),
        ([*range(0, 40, 4), *range(40, 60)], [*range(40), *range(40, 61, 2)]),
        (range(40), range(20, 60)),
        (range(20, 60), range(40)),
        (range(60), [*range(20), *range(100, 130), *range(40, 60)]),
        (range(40), range(39, -1, -1)),
        ([*range(30), *range(30)], range(30)),
        ([5], range(10)),
    ],
    ids=[
        "stops",
        "speeds",
        "late start",
        "early end",
        "detour",
        "reversed",
        "two laps",
        "one frame",
    ],
)
def test_only_the_overlap_is_paired(positions0, positions1):
    pairs = align_positions(positions0, positions1)
    distances = np.abs(np.subtract.outer(positions0, positions1)).min(axis=1)
    assert sum(abs(p0 - p1) <= 1 for p0, p1 in pairs) == (distances <= 1).sum()
    assert all(abs(p0 - p1) <= 3 for p0, p1 in pairs)


def test_unrelated_drives_have_no_pairs():
    assert align_positions(range(40), range(100, 140)) == []


def test_the_comparison_count_is_linear(monkeypatch):
    calls, compare_cells = [], sequence_alignment.compare_cells
    monkeypatch.setattr(
        sequence_alignment, "compare_cells", lambda *cells: calls.append(1) or compare_cells(*cells)
    )
    assert align_positions(range(200), range(200)) == [(n, n) for n in range(200)]
    assert len(calls) < 80 * 200


def test_real_drives_are_paired_once_and_a_corrupt_frame_is_reported(data_directory, monkeypatch):
    source = data_directory / "berlin/a100"
    for directory, indices in ((BEFORE, range(44, 64, 2)), (AFTER, range(40, 62, 2))):
        directory.mkdir()
        for index in indices:
            shutil.copy(source / directory / f"{index:03d}.jpg", directory)
    sources = Sources(BEFORE, AFTER, by_sequence=True)
    plan = build_plan(sources, Path("out"))
    truth = {row["before"]: int(row["after"][:3]) for row in read_csv(source / "truth.csv")}
    errors = [abs(truth[t0.name] - int(t1.name[:3])) for t0, (t1,) in plan.pairs]
    assert sum(error <= 3 for error in errors) >= 9
    with monkeypatch.context() as patch:
        patch.delattr(sequence_alignment, "PlaceEncoder")
        assert build_plan(sources, Path("out")) == plan
    for path in AFTER.iterdir():
        write_text(path, "corrupt")
    for path in sorted(BEFORE.iterdir())[1:]:
        path.unlink()
    with pytest.raises(PanochangeError, match=r"040\.jpg"):
        build_plan(sources, Path("out"))
