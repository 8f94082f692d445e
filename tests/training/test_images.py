"""`panochange train` on image pairs."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from panochange import Detector
from panochange.datasets.fingerprints import is_pair_in_training_set
from panochange.io.weights import load_weights, read_weights_metadata
from panochange.metrics import count_pixel_outcomes
from panochange.training import checkpoints, loop

TRAIN = ("train", "pairs", "--method", "fast")
FORMAT_1 = Path(__file__).parents[1] / "data/format_v1/image_training"


@pytest.fixture
def pairs(run_cli, simulated_panoramas):
    """Four small pinhole pairs with a blue box at the later date; the first three are on disk."""
    result = []
    for index in range(4):
        t0 = simulated_panoramas[0][200:280, 20 + 250 * index : 240 + 250 * index]
        t1, mask = t0.copy(), np.zeros(t0.shape[:2], bool)
        mask[20:60, 30 + 30 * index : 80 + 30 * index] = True
        t1[mask] = 20, 40, 230
        result.append((t0, t1, mask))
        for name, array in zip(("t0", "t1", "mask"), result[-1], strict=True) if index < 3 else ():
            Path("pairs", name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).save(f"pairs/{name}/{index}.png")
    return result


def test_training_generalizes_and_evaluate_excludes_its_data(pairs, run_cli):
    run_cli(*TRAIN, "--steps", 30, "--batch-size", 4, "--out", "w.safetensors")
    t0, t1, truth = pairs[3]
    change = Detector(weights="w.safetensors")(t0, t1)
    assert change.method == "fast"
    assert count_pixel_outcomes(change.mask, truth).f1 > 0.7
    scores = json.loads(run_cli("evaluate", "pairs", "--weights", "w.safetensors", "--json").stdout)
    assert next(iter(scores["methods"].values()))["f1"] is None


def test_an_interrupted_run_resumes_to_the_same_weights(pairs, run_cli, monkeypatch):
    command = (*TRAIN, "--steps", 4, "--batch-size", 2, "--fine-tune", "--out")
    run_cli(*command, "complete")
    compute_loss, call_counter = loop.compute_loss, itertools.count()

    def interrupt_third_step(*arguments):
        if next(call_counter) == 2:
            raise KeyboardInterrupt
        return compute_loss(*arguments)

    monkeypatch.setattr(loop, "compute_loss", interrupt_third_step)
    monkeypatch.setattr(checkpoints, "SAVE_INTERVAL_S", 0)
    run_cli(*command, "resumed", status=1)
    assert read_weights_metadata("resumed.checkpoint")["step"] == 2
    assert "Resuming" in run_cli(*command, "resumed").stderr
    torch.testing.assert_close(
        load_weights("resumed")[0], load_weights("complete")[0], rtol=0, atol=0
    )
    assert (
        len(read_weights_metadata("complete")["trained_on"]) == len(Detector("fast").trained_on) + 3
    )


def test_a_format_1_checkpoint_resumes_with_its_architecture(run_cli):
    shutil.copytree(FORMAT_1 / "pairs", "pairs")
    shutil.copy(FORMAT_1 / "mine.safetensors.checkpoint", ".")
    assert "Resuming" in run_cli(*TRAIN, "--steps", 4, "--out", "mine.safetensors").stderr
    tensors, metadata = load_weights("mine.safetensors")
    assert metadata["architecture"] == "local"
    assert tensors["head.likeness.num_batches_tracked"] == 4
    assert Detector(weights="mine.safetensors").name == "fast"


def test_no_fold_trains_on_its_test_pair(pairs, run_cli, run_cli_expecting_error):
    command = (*TRAIN, "--cross-validate", "--steps", 1, "--batch-size", 2)
    assert "3 pairs: F1" in run_cli(*command, "--out", "folds").stdout
    for fold in range(3):
        trained_on = tuple(read_weights_metadata(f"folds/fold-{fold}.safetensors")["trained_on"])
        is_trained_on = [is_pair_in_training_set(t0, t1, trained_on) for t0, t1, _ in pairs[:3]]
        assert is_trained_on == [index != fold for index in range(3)]
    assert "every fold" in run_cli_expecting_error(*command, "--also", "pairs")


def test_options_of_another_method_are_rejected(run_cli_expecting_error):
    message = run_cli_expecting_error(*TRAIN, "--epochs", 3, "--out", "w")
    assert "--epochs does not apply to fast" in message
    assert "--out" in run_cli_expecting_error(*TRAIN)


def test_the_semantic_classifier_learns_from_camvid_layout(run_cli, monkeypatch):
    monkeypatch.setattr("panochange.training.feature_projection._STEP_COUNT", 60)
    monkeypatch.setattr("panochange.training.feature_projection._STRIP_COUNT", 1)
    monkeypatch.setattr("panochange.training.feature_projection._BATCH_SIZE", 128)
    rng = np.random.default_rng(0)
    for split, boundary in (("train", 180), ("test", 120)):
        labels = np.full((360, 480), 3, np.uint8)  # road, below the sky
        labels[:boundary] = 0
        rgb = np.where(labels[..., None], rng.integers(40, 140, (360, 480, 1)), (150, 190, 250))
        for directory, array in ((split, np.uint8(rgb)), (f"{split}annot", labels)):
            Path("camvid", directory).mkdir(parents=True)
            Image.fromarray(array).save(f"camvid/{directory}/0.png")
    run_cli("train", "camvid", "--method", "classes", "--out", "classes")
    for ious in read_weights_metadata("classes")["test_iou"].values():
        assert min(ious["sky"], ious["ground"]) > 0.7
