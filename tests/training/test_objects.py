"""Training the object networks, on tiny datasets in SHREC's two layouts."""

import shutil
from collections import Counter
from dataclasses import replace

import laspy
import numpy as np
import pytest
import torch

from panochange.clouds.io.reading import read_cloud
from panochange.errors import PanochangeError
from panochange.io.weights import load_weights, read_weights_metadata, save_weights
from panochange.labels import SHREC_LABELS
from panochange.objects.classify import classify
from panochange.objects.lists import read_objects
from panochange.objects.methods import load_object_method
from panochange.objects.networks.config import RECIPES
from panochange.objects.scene import IndexedScene
from panochange.training import objects as training
from panochange.training.checkpoints import Checkpoint
from panochange.training.objects import ObjectSample, sample_batch, split_samples, train_objects

REAL = ("2016", "2020", "labeled_point_lists_train/2016-2020")
SYNTHETIC = ("time_a", "time_b", "labeled_point_lists_train_syn")


def write_dataset(root, labels, seed=0, layout=REAL):
    """A row of gray posts on the ground. A changed one is taller, and a recolored one red."""
    rng, clouds, rows = np.random.default_rng(seed), ([], []), ["x,y,z,classification"]
    axes = [0, 1, 2] if layout == REAL else [1, 2, 0]
    for index, label in enumerate(labels):
        base, height = np.array([8.0 * index, seed, 0]), rng.uniform(1, 1.5)
        rows.append(",".join([*map(str, base[axes]), label]))
        for epoch, points in enumerate(clouds):
            parts = [(rng.uniform((-1, -1, 0), (1, 1, 0), (150, 3)), (90, 90, 90))]
            if label != ("added", "removed")[epoch]:
                top = height + (label == "change" and epoch)
                rgb = (220, 30, 30) if label == "color_change" and epoch else (140, 140, 140)
                parts.append((rng.uniform((-0.1, -0.1, 0), (0.1, 0.1, top), (150, 3)), rgb))
            points += [np.hstack([(base + xyz)[:, axes], [rgb] * 150]) for xyz, rgb in parts]
    for directory in layout:
        (root / directory).mkdir(parents=True)
    for directory, points in zip(layout, map(np.vstack, clouds), strict=False):
        las = laspy.create(point_format=2)
        las.x, las.y, las.z = points[:, :3].T
        las.red, las.green, las.blue = (points[:, 3:].T * 257).astype(np.uint16)
        las.write(root / directory / "1_a.las")
    (root / layout[2] / "1_a_a.csv").write_text("\n".join(rows))
    return root


def get_scene_paths(root):
    return root / "2016/1_a.las", root / "2020/1_a.las", root / REAL[2] / "1_a_a.csv"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = write_dataset(tmp_path_factory.mktemp("training"), SHREC_LABELS * 10)
    (root / "labeled_point_lists_test").mkdir()
    (root / "labeled_point_lists_test/1_a_a.csv").write_text("training must never read this")
    return root


@pytest.fixture(scope="module")
def held_out_dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("held_out_dataset"), SHREC_LABELS * 4, seed=1)


@pytest.fixture(scope="module", autouse=True)
def reduce_point_count():
    with pytest.MonkeyPatch.context() as patch:
        for recipes in RECIPES.values():
            for name, recipe in recipes.items():
                patch.setitem(recipes, name, replace(recipe, point_count=32))
        yield


@pytest.fixture(scope="module")
def weights(dataset, tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "vfe.safetensors"
    return train_objects(dataset, "siam-vfe", path, recipe="small", epochs=2).path


@pytest.mark.parametrize("name", RECIPES["small"])
def test_each_network_generalizes_to_held_out_objects(name, dataset, held_out_dataset, tmp_path):
    trained = train_objects(dataset, name, tmp_path / "w", recipe="small", epochs=16)
    assert (trained.training_count, trained.validation_count) == (40, 10)
    assert [path.name for path in tmp_path.iterdir()] == ["w"]
    predicted = [
        row.classification
        for row in classify(*get_scene_paths(held_out_dataset), name, trained.path)
    ]
    assert np.mean(np.array(predicted) == SHREC_LABELS * 4) >= 0.7


def test_synthetic_layout_uses_y_up_and_its_own_voxel_size(tmp_path):
    real, synthetic = (
        write_dataset(tmp_path / layout[0], SHREC_LABELS, layout=layout)
        for layout in (REAL, SYNTHETIC)
    )
    metadata = [
        read_weights_metadata(train_objects(root, "siam-kpconv", root / "w", epochs=1).path)
        for root in (real, synthetic)
    ]
    assert [entry["settings"]["voxel_m"] for entry in metadata] == [0.015, 0.02]
    recipe = replace(RECIPES["paper"]["siam-kpconv"], point_count=300)
    for sample in training.read_object_samples(training.read_scenes(synthetic), recipe):
        assert sample.crops[0][:, 2].min() == pytest.approx(0, abs=0.01)


def test_an_interrupted_run_resumes_to_the_same_weights(held_out_dataset, tmp_path, monkeypatch):
    def train(name, **options):
        return train_objects(
            held_out_dataset, "siam-kpconv", tmp_path / name, recipe="small", **options
        ).path

    uninterrupted, _ = load_weights(train("uninterrupted", epochs=3))
    save = Checkpoint.save

    def interrupt(checkpoint, step, notes):
        if step == 3:
            save(checkpoint, step, notes)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", interrupt)
        train("resumed", epochs=3)
    assert not (tmp_path / "resumed").exists()
    with pytest.raises(PanochangeError, match="other data or settings"):
        train("resumed", epochs=3, seed=1)
    steps = []
    monkeypatch.setattr(Checkpoint, "save", lambda _, step, notes: steps.append(step))
    torch.testing.assert_close(
        load_weights(train("resumed", epochs=3))[0], uninterrupted, rtol=0, atol=0
    )
    assert steps[0] == 4


def test_classes_are_drawn_equally_and_swapped_epochs_swap_the_label():
    low, high = np.zeros((1, 6), np.float32), np.ones((1, 6), np.float32)
    samples = [ObjectSample((low, low), "nochange", str(n), True) for n in range(90)]
    samples += [ObjectSample((low, high), "added", str(n), True) for n in range(90, 100)]
    recipe = replace(RECIPES["small"]["siam-vfe"], batch_size=600)
    clouds, labels = sample_batch(samples, recipe, np.random.default_rng(0))
    assert labels.count("nochange") == pytest.approx(300, abs=40)
    height_differences = clouds[:, 1, 0, 2] - clouds[:, 0, 0, 2]
    assert set(zip(labels, height_differences, strict=True)) == {
        ("nochange", 0),
        ("added", 1),
        ("removed", -1),
    }

    training_samples, validation_samples = split_samples(samples, seed=0)
    assert Counter(sample.label for sample in validation_samples) == {"nochange": 18, "added": 2}
    assert len({sample.fingerprint for sample in training_samples + validation_samples}) == 100


def test_weights_identify_their_training_objects(weights, dataset, held_out_dataset):
    method = load_object_method("siam-vfe", weights)
    for root, expected in ((dataset, True), (held_out_dataset, False)):
        *clouds, objects = get_scene_paths(root)
        scene = IndexedScene(*map(read_cloud, clouds))
        assert set(method.find_training_objects(scene, read_objects(objects).xyz)) == {expected}


def test_mismatched_weights_or_scans_are_rejected(weights, held_out_dataset):
    for path in (None, weights):
        with pytest.raises(PanochangeError, match=r"panochange train.*siam-kpconv"):
            load_object_method("siam-kpconv", path)
    t0, t1, objects = get_scene_paths(held_out_dataset)
    with pytest.raises(PanochangeError, match="have no color"):
        classify(replace(read_cloud(t0), rgb=None), t1, objects, "siam-vfe", weights)


def test_corrupt_or_oversized_weights_are_rejected(weights, tmp_path):
    tensors, metadata = load_weights(weights)
    (tmp_path / "truncated").write_bytes(weights.read_bytes()[:-100])
    save_weights(tmp_path / "nan", {**tensors, "head.0.bias": torch.full((64,), np.nan)}, metadata)
    save_weights(tmp_path / "part", dict(list(tensors.items())[1:]), metadata)
    huge = {**metadata, "settings": {**metadata["settings"], "points": 10**10}}
    save_weights(tmp_path / "huge", tensors, huge)
    for name in ("truncated", "nan", "part", "huge"):
        with pytest.raises(PanochangeError, match=f"{name}: .*train"):
            load_object_method("siam-vfe", tmp_path / name)


def test_an_object_whose_crops_are_both_empty_is_unknown(weights, held_out_dataset):
    post, beside = classify(
        *get_scene_paths(held_out_dataset)[:2], [(0, 1, 0), (2, 1, 0)], "siam-vfe", weights
    )
    assert post.classification in SHREC_LABELS
    assert (beside.classification, beside.confidence) == ("unknown", 0)


def test_invalid_input_is_rejected_before_training(weights, held_out_dataset, tmp_path):
    root = shutil.copytree(held_out_dataset, tmp_path / "copy")
    t0, _, objects = get_scene_paths(root)
    for output_path, overwrite, cause in (
        (weights, False, "already exists"),
        (t0, True, "is an input"),
    ):
        with pytest.raises(PanochangeError, match=cause):
            train_objects(root, "siam-vfe", output_path, overwrite=overwrite)
    for text, cause in (("x,y,z\n0,1,0", "no labels"), ("x,y,z,classification\n", "at least 5")):
        objects.write_text(text)
        with pytest.raises(PanochangeError, match=cause):
            train_objects(root, "siam-vfe", tmp_path / "w")
