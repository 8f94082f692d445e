"""The README's first command."""

from pathlib import Path

import numpy as np
from PIL import Image

import panochange
from panochange import ChangeMap


def test_demo_finds_and_locates_changes_in_an_unused_directory(run_cli):
    Path("panochange-demo").mkdir()
    stdout = run_cli("demo").stdout
    directory = Path("panochange-demo-2")
    assert not any(Path("panochange-demo").iterdir())
    for name in ("overview.png", "photos/figure.png", "scans/figure.png", "map.png"):
        assert str(directory / name) in stdout
        assert np.asarray(Image.open(directory / name)).shape[1] > 1000

    truth = np.asarray(Image.open(directory / "street/photos/mask/0.png")) > 0
    for name in ("photos", "scans"):
        mask = ChangeMap.load(directory / name).mask
        assert 2 * (mask & truth).sum() / (mask.sum() + truth.sum()) > 0.6
    assert len(panochange.read_cloud(directory / "scans/t1-labelled.laz")) > 100_000
    evaluation = panochange.evaluate(directory / "town", predictions=directory / "survey")
    assert evaluation.methods["survey"].count_outcomes("true_positive", "ignored") >= 1
    assert "\n  1. " in stdout


def test_demo_replaces_no_file_without_overwrite(run_cli_expecting_error):
    Path("overview.png").write_text("mine")
    assert "--overwrite" in run_cli_expecting_error("demo", "--out", ".")
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]
