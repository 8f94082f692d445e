"""Every documented layout, on small trees, and the real copies of PCD if they are available."""

import io
import itertools
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from panochange.datasets.fingerprints import (
    compute_pair_fingerprint,
    is_in_training_set,
    is_pair_in_training_set,
)
from panochange.datasets.folds import assign_folds
from panochange.datasets.image_pairs import read_image_pairs
from panochange.datasets.shrec import has_scenes, read_poses, read_scenes
from panochange.errors import PanochangeError
from panochange.images.reading import read_photo

from ..helpers.datasets import LIST_DIRECTORY, sample_street, save_image, write_cloud, write_pairs


def assert_masks(pairs, truths):
    assert [pair.name for pair in pairs] == list(truths)
    for pair in pairs:
        assert np.array_equal(pair.read_ground_truth().changed, truths[pair.name])


@pytest.mark.parametrize(
    ("layout", "polarity"),
    [
        ({}, "white"),
        ({"white": 1}, "white"),
        ({"masks": "gt"}, "white"),
        ({"masks": "Mask", "suffix": ".PNG"}, "white"),
        ({"white": 0, "black": 255}, "black"),
        ({"masks": "ground_truth", "suffix": ".bmp", "white": 0, "black": 255}, "black"),
        ({"masks": "mask/bmp", "suffix": ".bmp", "white": 0, "black": 255}, "black"),
        ({"suffix": ".jpg"}, "white"),
    ],
)
def test_layouts_and_polarities(tmp_path, layout, polarity):
    truths = write_pairs(tmp_path / "straße", **layout)
    pairs = read_image_pairs(tmp_path / "straße")
    assert_masks(pairs, truths)
    assert {(p.subset, p.polarity, p.fold) for p in pairs} == {("straße", polarity, None)}


def test_masks_of_any_pixel_format(tmp_path):
    truths = write_pairs(tmp_path, "abcdef")
    a, b, c, d, e, f = truths.values()
    save_image(tmp_path / "mask/e.png", e[..., None] * np.uint8([0, 0, 0, 255]))  # painted layers
    save_image(
        tmp_path / "mask/f.png", np.where(f[..., None], 255, [255, 255, 255, 0]).astype(np.uint8)
    )
    save_image(tmp_path / "mask/a.png", a)
    save_image(tmp_path / "mask/b.png", b * np.uint16(65535))
    save_image(tmp_path / "mask/c.png", c[..., None] * np.uint8([255, 0, 0]))
    indexed = Image.fromarray(d.astype(np.uint8))
    indexed.putpalette([0, 0, 0, 128, 0, 0])
    indexed.save(tmp_path / "mask/d.png")
    assert_masks(read_image_pairs(tmp_path), truths)


def test_pcd_has_subsets_and_published_folds(tmp_path):
    write_pairs(tmp_path / "TSUNAMI", [0, 3, 19])
    write_pairs(tmp_path / "TSUNAMI", [0, 3, 19], "mask/bmp", ".bmp", white=0, black=255)
    write_pairs(tmp_path / "GSV", [25], white=0, black=255)
    assert [(p.subset, p.fold, p.polarity) for p in read_image_pairs(tmp_path)] == [
        ("GSV", 2, "black"),
        *(("TSUNAMI", fold, "white") for fold in (0, 1, 4)),
    ]


def test_five_fold_crops_give_each_test_pair_once(tmp_path):
    for fold in range(5):
        write_pairs(tmp_path / f"set{fold}/train", range(3))
        write_pairs(tmp_path / f"set{fold}/test", ["crop"])
    for split in ("test", "train"):
        pairs = read_image_pairs(tmp_path, split=split)
        assert [(p.name, p.fold) for p in pairs] == [(f"set{n}/crop", n) for n in range(5)]
    assert len(read_image_pairs(tmp_path / "set1", split="train")) == 3


def test_train_and_test_directories(tmp_path):
    train, test = write_pairs(tmp_path / "train", "abc"), write_pairs(tmp_path / "test", "a")
    assert_masks(read_image_pairs(tmp_path), test)
    assert_masks(read_image_pairs(tmp_path, split="train"), train)
    assert len({pair.name for pair in read_image_pairs(tmp_path, split="all")}) == 4
    (tmp_path / "test").rename(tmp_path / "val")
    assert_masks(read_image_pairs(tmp_path), test)


def test_polarity_is_inferred_per_subset_and_refused_if_ambiguous(tmp_path):
    write_pairs(tmp_path, "abcd")
    mostly_white = np.tile(np.arange(64) < 48, (32, 1))
    save_image(tmp_path / "mask/a.png", mostly_white)
    assert np.array_equal(read_image_pairs(tmp_path)[0].read_ground_truth().changed, mostly_white)
    save_image(tmp_path / "mask/b.png", mostly_white)
    with pytest.raises(PanochangeError, match=r"unclear.*`polarity`"):
        read_image_pairs(tmp_path)
    assert np.array_equal(
        read_image_pairs(tmp_path, "black")[0].read_ground_truth().changed, ~mostly_white
    )


def test_unrelated_files_are_skipped(tmp_path):
    truths = write_pairs(tmp_path)
    for name in (".DS_Store", "t0/Thumbs.db", "t0/._00000000.png", "mask/notes.txt"):
        (tmp_path / name).write_bytes(b"\0")
    write_pairs(tmp_path / "t1/.ipynb_checkpoints")
    assert_masks(read_image_pairs(tmp_path), truths)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root: (root / "t1/b.png").unlink(), "t1: has no image for pair b"),
        (lambda root: (root / "t0/b.png").unlink(), "t0: has no image for pair b"),
        (lambda root: shutil.rmtree(root / "mask"), "has no mask directory"),
        (lambda root: (root / "mask/a.png").write_bytes(b""), "a.png: is empty"),
        (lambda root: shutil.copy(root / "t0/a.png", root / "t0/a.jpg"), "has the same stem"),
        (lambda root: write_pairs(root, "b", white=3), "b.png: is dark gray"),
        (lambda root: [shutil.rmtree(path) for path in root.iterdir()], "contains no dataset"),
    ],
)
def test_invalid_pairs_are_named_in_the_error(tmp_path, damage, message):
    write_pairs(tmp_path, "ab")
    damage(tmp_path)
    with pytest.raises(PanochangeError, match=message):
        read_image_pairs(tmp_path)[-1].read_ground_truth()


def create_empty_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_real_shrec_is_matched_on_the_leading_number(tmp_path):
    train, test = LIST_DIRECTORY.format("train"), LIST_DIRECTORY.format("test")
    create_empty_files(
        tmp_path, "2016/2_5D4K.laz", "2016/10_5D7X.laz", "2016/.DS_Store", "2020/3_WE1.laz"
    )
    create_empty_files(tmp_path, "2020/2_WE1N.laz", "2020/10_WE2P.LAZ", f"{test}/10_5D7X_WE2P.csv")
    create_empty_files(tmp_path, f"{train}/2_5D4K_WE1N.csv", f"{train}/10_5D7X_WE2P.csv")
    two, ten = read_scenes(tmp_path)
    assert has_scenes(tmp_path)
    assert (two.name, two.t1.name, two.test, two.up) == ("2", "2_WE1N.laz", None, None)
    assert (ten.t0.name, ten.test.name) == ("10_5D7X.laz", "10_5D7X_WE2P.csv")
    ten.t1.unlink()
    with pytest.raises(PanochangeError, match="2020: has no cloud of scene 10"):
        read_scenes(tmp_path)


@pytest.mark.parametrize(("sign", "up"), [(1, "y"), (-1, "-y")])
def test_synthetic_shrec_up_direction_is_inferred(tmp_path, sign, up):
    create_empty_files(tmp_path, "time_b/b7_2.las", "labeled_point_lists_train_syn/p7.csv")
    xyz, rgb = sample_street(0)
    write_cloud(tmp_path / "time_a/a07.las", xyz[:, [0, 2, 1]] * (1, sign, -sign), rgb)
    (scene,) = read_scenes(tmp_path)
    assert (scene.name, scene.t1.name, scene.up) == ("7", "b7_2.las", up)
    assert read_scenes(tmp_path, "x")[0].up == "x"
    create_empty_files(tmp_path, "2016/1.laz", "2020/1.laz")
    with pytest.raises(PanochangeError, match="both of SHREC's sets"):
        read_scenes(tmp_path)


def test_both_copies_of_tsunami_agree(data_directory):
    pairs = read_image_pairs(data_directory / "pcd")
    assert np.bincount([pair.fold for pair in pairs]).tolist() == [20] * 4
    for original, copy in zip(
        read_image_pairs(data_directory / "pcd-2015-layout"), pairs, strict=False
    ):
        assert (original.polarity, copy.polarity) == ("black", "white")
        assert np.array_equal(
            original.read_ground_truth().changed, copy.read_ground_truth().changed
        )
    assert [pair.polarity for pair in read_image_pairs(data_directory / "gsv-thumbnails")] == [
        "white"
    ] * 6


def recompress_image(rgb, size=None):
    file = io.BytesIO()
    Image.fromarray(rgb).resize(size or rgb.shape[1::-1]).save(file, "JPEG", quality=50)
    return np.asarray(Image.open(file))


def test_training_pairs_are_recognized_and_their_neighbors_are_not(data_directory):
    photos = [
        (read_photo(p.t0).rgb, read_photo(p.t1).rgb)
        for p in read_image_pairs(data_directory / "pcd")
    ]
    fingerprints = tuple(compute_pair_fingerprint(*pair) for pair in photos)
    crops_found = 0
    for index, (t0, t1) in enumerate(photos):
        assert not is_in_training_set(
            fingerprints[index], fingerprints[:index] + fingerprints[index + 1 :]
        )
        assert compute_pair_fingerprint(t1, t0) == fingerprints[index]
        assert is_pair_in_training_set(
            recompress_image(t0), np.roll(t1, 13 * index, axis=1), fingerprints
        )
        assert is_pair_in_training_set(
            recompress_image(t0, (512, 112)), recompress_image(t1, (512, 112)), fingerprints
        )
        left = 56 * (index % 15)
        crop = [
            recompress_image(np.rot90(t[:, left : left + 224], index), (256, 256)) for t in (t0, t1)
        ]
        crops_found += is_pair_in_training_set(*crop, fingerprints)
    assert crops_found >= 74
    others = [
        recompress_image(read_photo(path).rgb, (256, 256))
        for path in sorted((data_directory / "camvid").rglob("*.jpg"))[::3]
    ]
    assert not any(
        is_pair_in_training_set(*pair, fingerprints) for pair in itertools.pairwise(others)
    )


def test_fingerprint_matches_the_released_hash():
    rgb0, rgb1 = np.random.default_rng(0).integers(0, 256, (2, 48, 48, 3), np.uint8)
    assert (
        compute_pair_fingerprint(rgb0, rgb1)
        == "Bk0MePAz0B9FxG32rEKsAewZQ11D/BqkNAY=:EpQGsOQB8UkKcAiWNYr36cs90BuUsSpkaUw="
    )


@pytest.mark.parametrize(
    ("published", "expected"),
    [
        ([3, 1, 1], [3, 1, 1]),
        ([None] * 7, [0, 1, 2, 3, 4, 0, 1]),
        ([4, None, 4], [4, 1, 4]),
        ([2, 2, 2], [0, 1, 2]),
    ],
)
def test_fold_assignment(published, expected):
    assert assign_folds(published) == expected


@pytest.mark.parametrize("second_image", ["identical", "changed under white", "brighter sky"])
def test_mostly_white_masks_are_not_inverted_without_evidence(tmp_path, second_image):
    rng, is_white = np.random.default_rng(0), np.tile(np.arange(32)[:, None] >= 8, 64)
    t0, t1 = rng.integers(20, 60, (2, 32, 64, 3), np.uint8)
    t0[~is_white] = 60
    t1[~is_white] = 250 if second_image == "brighter sky" else 60
    for name, pixels in {"t0": t0, "t1": t0 if second_image == "identical" else t1}.items():
        save_image(tmp_path / name / "a.png", pixels)
    save_image(tmp_path / "mask/a.png", is_white)
    with pytest.raises(PanochangeError, match=r"75% white.*`polarity`"):
        read_image_pairs(tmp_path)


def test_ignore_value_applies_to_masks_without_change(tmp_path):
    truth = write_pairs(tmp_path, "ab")["a"]
    is_ignored = np.tile(np.arange(64) >= 20, (32, 1))
    save_image(tmp_path / "mask/a.png", np.where(is_ignored, np.uint8(255), truth))
    save_image(tmp_path / "mask/b.png", is_ignored * np.uint8(255))
    a, b = (pair.read_ground_truth() for pair in read_image_pairs(tmp_path))
    assert np.array_equal(a.changed, truth)
    assert not b.changed.any()
    assert np.array_equal([a.valid, b.valid], [~is_ignored] * 2)


def test_poses_accept_angles_and_quaternions(tmp_path):
    path, half_sqrt2 = tmp_path / "0.json", 0.5**0.5
    poses = {
        "t0": {"at": [1, 2, 3], "heading_deg": 90, "pitch_deg": 30},
        "t1": {"at": [4, 5, 6], "quaternion": [half_sqrt2, -half_sqrt2, 0, 0]},
    }
    path.write_text(json.dumps({"format_version": 1, **poses}))
    pose0, pose1 = read_poses(path)
    assert pose0.rotation[:, 1] == pytest.approx([0.75**0.5, 0, 0.5])  # east and 30 degrees up
    assert pose1.rotation == pytest.approx(np.eye(3))  # level, facing north
    assert pose1.position.tolist() == [4, 5, 6]
    for invalid in ({"at": [1, 2], "heading_deg": 0}, {"at": [1, 2, 3], "quaternion": [0] * 4}):
        path.write_text(json.dumps({"format_version": 1, "t0": invalid}))
        with pytest.raises(PanochangeError, match=r"0\.json: is missing or damaged"):
            read_poses(path)
