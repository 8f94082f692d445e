"""Validation of the image settings, and their digests."""

from pathlib import Path

import numpy as np
import pytest

from panochange import Camera, Detector, PanochangeError
from panochange.images.fingerprint import (
    compute_model_digest,
    compute_settings_digest,
    serialize_settings,
)
from panochange.images.settings import Settings
from panochange.weights import WEIGHTS_DIRECTORY

ACCURATE_WEIGHTS, FAST_WEIGHTS = (
    WEIGHTS_DIRECTORY / f"{name}.safetensors" for name in ("accurate", "fast")
)


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"method": "best"}, "`method` must be one of"),
        ({"ignore": "debris"}, "`ignore` accepts .* got 'debris'"),
        ({"width": 10**6}, "`width` must be from"),
        ({"threshold": float("nan")}, "`threshold` must be finite"),
        ({"mask": np.ones((4, 4))}, "`mask` must be a path"),
        ({"camera": "fisheye"}, "`camera` must be one of"),
        ({"colour": 1}, "'colour' is not a setting"),
        ({"device": "abacus"}, "not available"),
        ({"weights": __file__}, "not panochange weights"),
        ({"models": "nowhere"}, "model.safetensors"),
        ({"method": "fast", "weights": ACCURATE_WEIGHTS}, "for accurate, but `method` is fast"),
        ({"method": "cnn-grid", "weights": FAST_WEIGHTS}, "for fast, but `method` is cnn-grid"),
        ({"method": "fast", "layer": "pool5"}, "`layer` .* cnn-grid, but `method` is fast"),
        ({"t_sky": 0.5}, "`t_sky` .* cnn-grid, but `method` is accurate"),
        ({"method": "cnn-grid", "network": "alexnet"}, "alexnet .* set `threshold`"),
        ({"method": np.subtract, "width": 2048}, "`width` .* subtract"),
    ],
)
def test_invalid_settings_are_named(settings, expected_message):
    with pytest.raises(PanochangeError, match=expected_message):
        Detector(**settings)


def test_weights_select_their_method():
    assert Settings(weights=FAST_WEIGHTS).method == "fast"
    assert Settings().method == "accurate"


def test_only_non_default_settings_are_stored():
    settings = Settings("cnn-grid", ignore="People; vehicles", layer="pool4", t_sky=0.2)
    assert serialize_settings(settings) == {"ignore": ("person", "vehicle"), "layer": "pool4"}
    assert serialize_settings(Settings(camera=Camera()))["camera"]["span_deg"] == 360


def test_the_settings_digest_is_stable_across_releases_and_devices(monkeypatch):
    settings = Settings("fast", threshold=0.3, ignore="vehicle", device="cpu")
    model_digest = compute_model_digest(settings)
    monkeypatch.setattr("panochange.images.fingerprint.__version__", "99")
    assert compute_model_digest(settings) != model_digest
    assert compute_settings_digest(settings) == "d2d174d20c39ac4b"


def test_the_settings_digest_follows_the_contents_of_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("from helper import compare")
    digests = set()
    for scale, mask in ((1, b"a"), (1, b"a"), (2, b"a"), (2, b"b")):
        Path("helper.py").write_text(f"compare = lambda a, b: {scale} * (a != b).any(2)")
        Path("mask.png").write_bytes(mask)
        digests.add(compute_settings_digest(Settings("mine:compare", mask="mask.png")))
    assert len(digests) == 3
