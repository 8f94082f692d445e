"""Object weights and a checkpoint in format 1, as the first release wrote them.

Each tensor repeats its first seven values, so that the files compress to a few kilobytes.
`expected.json` holds what that release computed from them.
"""

import json
import lzma
from pathlib import Path

import numpy as np
import pytest

from panochange import classify, read_cloud
from panochange.io.weights import load_weights
from panochange.objects.lists import read_objects
from panochange.objects.methods import load_object_method
from panochange.objects.networks.config import RECIPES
from panochange.objects.scene import IndexedScene
from panochange.training import checkpoints
from panochange.training.objects import train_objects

FIXTURES = Path(__file__).parents[1] / "data/format_v1/objects"
CLOUD_PATHS = [FIXTURES / f"dataset/{year}/1_a.laz" for year in (2016, 2020)]
LIST_PATH = FIXTURES / "dataset/labeled_point_lists_train/2016-2020/1_a_a.csv"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())


def decompress_fixture(name, output_directory):
    path = output_directory / name
    path.write_bytes(lzma.decompress((FIXTURES / f"{name}.xz").read_bytes()))
    return path


@pytest.mark.parametrize("name", RECIPES["small"])
def test_stored_weights_give_the_same_predictions(name, tmp_path):
    weights = decompress_fixture(f"{name}.safetensors", tmp_path)
    rows = classify(*CLOUD_PATHS, LIST_PATH, name, weights)
    labels, confidences = zip(*EXPECTED[name], strict=True)
    assert tuple(row.classification for row in rows) == labels
    np.testing.assert_allclose([row.confidence for row in rows], confidences, atol=0.005)

    scene, method = IndexedScene(*map(read_cloud, CLOUD_PATHS)), load_object_method(name, weights)
    assert method.find_training_objects(scene, read_objects(LIST_PATH).xyz).all()


def test_stored_checkpoint_resumes_at_its_step(tmp_path, monkeypatch):
    path = decompress_fixture("siam-vfe.checkpoint", tmp_path)
    monkeypatch.setattr(checkpoints.Checkpoint, "remove", lambda _: None)
    train_objects(FIXTURES / "dataset", "siam-vfe", tmp_path / "siam-vfe", recipe="small", epochs=3)
    tensors, metadata = load_weights(path)
    assert metadata["step"] == 3  # the first save after resuming from step 2
    expected_bias = EXPECTED["resumed_logit_bias"]
    np.testing.assert_allclose(tensors["model/latest.head.3.bias"], expected_bias, atol=1e-5)
