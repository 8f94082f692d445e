"""Weights files and pretrained backbones."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from panochange import Detector, PanochangeError
from panochange.images.features.backbones import MobileNetBackbone
from panochange.images.features.pretrained import MODEL_SHA256
from panochange.io.weights import read_weights_metadata
from panochange.metrics import count_pixel_outcomes
from panochange.weights import WEIGHTS_DIRECTORY

FORMAT_1 = Path(__file__).parents[2] / "data/format_v1/image_training"


def test_format_1_weights_give_their_released_mask():
    detector = Detector(weights=FORMAT_1 / "fast.safetensors")
    change = detector(FORMAT_1 / "pairs/t0/0.jpg", FORMAT_1 / "pairs/t1/0.jpg")
    with Image.open(FORMAT_1 / "expected-mask.png") as expected:
        assert count_pixel_outcomes(change.mask, np.asarray(expected)).iou > 0.99
    assert len(detector.trained_on) == 96


@pytest.mark.parametrize("method", ["accurate", "fast"])
def test_shipped_weights_record_the_hash_of_their_backbone(method):
    metadata = read_weights_metadata(WEIGHTS_DIRECTORY / f"{method}.safetensors")
    assert metadata["backbone_sha256"] == MODEL_SHA256[metadata["backbone"]]


def test_another_revision_of_a_backbone_is_rejected(tmp_path):
    path = tmp_path / MobileNetBackbone.model_name / "model.safetensors"
    path.parent.mkdir()
    shutil.copy(FORMAT_1 / "fast.safetensors", path)
    with pytest.raises(PanochangeError, match="SHA-256"):
        Detector("fast", models=tmp_path)
