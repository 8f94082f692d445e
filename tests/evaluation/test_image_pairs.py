import csv
import io
import json

import numpy as np
import pytest

import panochange
from panochange.datasets.fingerprints import compute_pair_fingerprint
from panochange.errors import PanochangeError
from panochange.evaluation import image_pairs
from panochange.images.reading import read_photo

from ..helpers.datasets import IMAGE_SHAPE, compute_difference, save_image, write_pairs

FUNCTION = "tests.evaluation.test_image_pairs:print_and_compare"


def print_and_compare(rgb0, rgb1):
    print("this must not reach the JSON")
    return compute_difference(rgb0, rgb1)


def test_a_function_is_scored_beside_the_baseline(tmp_path):
    truths = write_pairs(tmp_path)
    result = panochange.evaluate(
        tmp_path, methods=[compute_difference, lambda a, b: np.zeros(IMAGE_SHAPE)]
    )
    assert [scores.pixels.f1 for scores in result.methods.values()] == [1, 0]
    assert list(result.methods) == ["compute_difference", "<lambda>"]
    shares = np.mean(list(truths.values()), axis=(1, 2))
    assert result.baseline.pixels.f1 == pytest.approx(np.mean(2 * shares / (1 + shares)))
    assert (
        panochange.evaluate(tmp_path, compute_difference, threshold=0.7).serialize()["threshold"]
        == "given"
    )


def test_the_command_prints_json_alone_and_writes_rows_and_plots(run_cli, tmp_path):
    write_pairs(tmp_path / "pcd/TSUNAMI")
    write_pairs(tmp_path / "pcd/GSV", range(2), white=0, black=255)
    printed = json.loads(run_cli("evaluate", "pcd", "--method", FUNCTION, "--json").stdout)
    scores = printed["methods"][FUNCTION]
    assert (scores["f1"], scores["pairs"], scores["thresholds"]) == (1, 6, [0.5])
    assert {name: row["pairs"] for name, row in scores["subsets"].items()} == {
        "GSV": 2,
        "TSUNAMI": 4,
    }
    assert printed["polarity"] == {"GSV": "black", "TSUNAMI": "white"}
    out = tmp_path / "pcd-evaluation"
    assert json.loads((out / "scores.json").read_text()) == printed
    assert {path.name for path in out.glob("*.png")} == {"precision-recall.png", "worst-pairs.png"}
    rows = list(csv.DictReader((out / "pairs.csv").read_text("utf-8-sig").splitlines()))
    assert [row["hits"] for row in rows[:2]] == [str(16 * 16), str(16 * 17)]


def test_table_fits_the_terminal_and_has_notes(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    write_pairs(tmp_path / "set/TSUNAMI")
    directory = (tmp_path / "set/TSUNAMI/mask").rename(tmp_path / ("a long name " * 4).strip())
    write_pairs(tmp_path / "set/TSUNAMI")
    text = str(panochange.evaluate(tmp_path / "set", predictions=directory, out_of_fold=True))
    assert max(map(len, text.splitlines())) <= 80
    for words in (
        "a long name",
        "everything changed",
        "Changed is white",
        "out of fold",
        "Empty masks",
    ):
        assert words in " ".join(text.split())


@pytest.mark.parametrize(
    "write",
    [
        lambda path, mask: save_image(path.with_suffix(".png"), mask.astype(np.uint8)),
        lambda path, mask: save_image(
            path.with_suffix(".BMP"), mask * np.uint8(150) + np.uint8(50)
        ),
        lambda path, mask: save_image(path.with_suffix(".png"), mask.repeat(2, 0).repeat(2, 1)),
        lambda path, mask: save_image(path.with_suffix(".tif"), mask * np.float32(3)),
        lambda path, mask: np.save(path, mask[None] * 0.9),
        lambda path, mask: np.savez(path, score=mask),
    ],
)
def test_saved_masks_and_score_maps(tmp_path, write):
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved/.DS_Store").touch()
    for name, truth in write_pairs(tmp_path / "set").items():
        write(tmp_path / "saved" / name, truth)
    result = panochange.evaluate(tmp_path / "set", predictions=tmp_path / "saved")
    assert result.methods["saved"].pixels.f1 == 1


def test_low_score_map_is_not_read_as_a_mask(tmp_path):
    truths = write_pairs(tmp_path / "set", "ab")
    save_image(
        tmp_path / "saved/a.png", truths["a"] * np.uint8(200) + np.eye(*IMAGE_SHAPE, dtype=np.uint8)
    )
    save_image(tmp_path / "saved/b.png", truths["b"].astype(np.uint8))  # scores of 1 / 255
    result = panochange.evaluate(tmp_path / "set", predictions=tmp_path / "saved")
    assert [item.counts.f1 for item in result.results["saved"]] == [1, 0]


def test_truncated_and_corrupt_arrays_are_named(tmp_path):
    truth = write_pairs(tmp_path / "set", "a")["a"]
    path = tmp_path / "saved/a.npz"
    path.parent.mkdir()
    np.savez_compressed(path, truth)
    whole = path.read_bytes()
    huge = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        huge, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)}
    )
    for damaged in (b"", whole[:-30], whole[:70] + bytes(20) + whole[90:], huge.getvalue()):
        path.write_bytes(damaged)
        with pytest.raises(PanochangeError, match=r"a\.npz: is not a valid score map"):
            panochange.evaluate(tmp_path / "set", predictions=path.parent)


def test_results_of_detect_are_predictions(tmp_path):
    for name in write_pairs(tmp_path / "set", "ab"):
        pair = (tmp_path / "set" / date / f"{name}.png" for date in ("t0", "t1"))
        panochange.detect(*pair, method=compute_difference).save(
            tmp_path / "mine" / f"{name}-change"
        )
    result = panochange.evaluate(tmp_path / "set", predictions=tmp_path / "mine")
    assert result.methods["mine"].pixels.f1 == 1


def test_predictions_with_equal_names_need_subset_directories(tmp_path):
    write_pairs(tmp_path / "set/GSV", "a")
    truth = write_pairs(tmp_path / "set/TSUNAMI", "a")["a"]
    save_image(tmp_path / "saved/a.png", truth)
    with pytest.raises(PanochangeError, match=r"add GSV/a\.png"):
        panochange.evaluate(tmp_path / "set", predictions=tmp_path / "saved")
    save_image(tmp_path / "saved/gsv/a.png", ~truth)
    save_image(tmp_path / "saved/TSUNAMI/a.png", truth)
    scores = panochange.evaluate(tmp_path / "set", predictions=tmp_path / "saved").methods["saved"]
    assert [subset.pixels.f1 for subset in scores.subsets.values()] == [0, 1]


def test_invalid_pixels_count_as_unchanged(tmp_path):
    truth = write_pairs(tmp_path / "set", "a")["a"]
    score = truth.astype(float)
    score[:16] = np.nan
    (tmp_path / "saved").mkdir()
    np.save(tmp_path / "saved/a", score)
    scores = panochange.evaluate(tmp_path / "set", predictions=tmp_path / "saved").methods["saved"]
    assert (scores.pixels.precision, scores.pixels.recall, scores.valid_share) == (1, 0.5, 0.5)


def test_a_threshold_is_never_chosen_on_the_pair_that_it_scores(tmp_path):
    (tmp_path / "saved").mkdir()
    for name, truth in write_pairs(tmp_path / "TSUNAMI", range(6)).items():
        np.save(tmp_path / "saved" / name, np.where(truth, 20 if int(name) < 4 else 4, 2))
    result = panochange.evaluate(tmp_path, predictions=tmp_path / "saved", out_of_fold=True)
    # Fold 2 alone needs a low threshold, which only the other two folds can use.
    assert [(o.threshold, o.counts.f1) for o in result.results["saved"][::2]] == [
        (3, 1),
        (3, 1),
        (11, 0),
    ]


def test_out_of_fold_needs_no_threshold_for_alexnet(tmp_path, monkeypatch):
    write_pairs(tmp_path)
    thresholds = {}

    def load_detector(entry, settings):
        thresholds[entry.name] = settings.get("threshold")
        return panochange.Detector(compute_difference)

    monkeypatch.setattr("panochange.evaluation.image_pairs.load_detector", load_detector)
    panochange.evaluate(tmp_path, ["cnn-grid", "fast"], network="alexnet", out_of_fold=True)
    assert thresholds == {"cnn-grid": 1.0, "fast": None}


@pytest.mark.parametrize("trained", ["a", "abc"])
def test_training_pairs_are_excluded_from_the_test_score(tmp_path, monkeypatch, trained):
    write_pairs(tmp_path, "abc")
    save_image(tmp_path / "mask/a.png", np.zeros(IMAGE_SHAPE, bool))
    detector = panochange.Detector(compute_difference)
    detector.trained_on = tuple(
        compute_pair_fingerprint(
            *(read_photo(tmp_path / date / f"{name}.png").rgb for date in ("t1", "t0"))
        )
        for name in trained
    )
    monkeypatch.setattr(image_pairs, "load_detector", lambda *_: detector)
    result = panochange.evaluate(tmp_path, "fast")
    scores = result.serialize()["methods"]["fast"]
    assert (scores["pairs"], scores["training_data"]["pairs"]) == (3 - len(trained), len(trained))
    expected = (1, 0) if trained == "a" else (None, pytest.approx(2 / 3))
    assert (scores["f1"], scores["training_data"]["f1"]) == expected
    assert "  training data" in str(result)
    assert "--method fast --cross-validate" in str(result)
    assert len(list(result.draw_figures())) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "nowhere: is not a directory"),
        ("set --method quick", "'quick' is not a method"),
        ("set --method fast --layer pool4", "--layer does not apply to fast"),
        ("set --predictions set/mask --up y", "--up applies only to point clouds"),
        ("set --predictions set/mask --no-color", "--no-color applies only to point clouds"),
        ("set --method range", "range: is for point clouds"),
        ("set --predictions nothing", "nothing: is neither a directory"),
        ("set --predictions few", "few: has no prediction for a pair; add b.png"),
        ("set --predictions tall", "cannot show the same view"),
        ("set --predictions cut", "b.npy: is not a valid score map"),
        ("set --weights cut/b.npy", "not panochange weights"),
        ("set --predictions set/mask --out-of-fold --threshold 0.3", "exclude each other"),
        ("set --predictions set/mask --out few/a.png", "is a file"),
        ("set --predictions set/mask --out few", "already exists"),
    ],
)
def test_bad_input_gets_one_line_and_no_output(
    run_cli_expecting_error, tmp_path, arguments, message
):
    truth = write_pairs(tmp_path / "set", "ab")["a"]
    for directory in ("few", "tall", "cut"):
        save_image(tmp_path / directory / "a.png", truth)
    save_image(tmp_path / "tall/b.png", truth.T)
    (tmp_path / "cut/b.npy").write_bytes(b"\x93NUMPY\x01")
    (tmp_path / "few/scores.json").touch()
    assert message in run_cli_expecting_error("evaluate", *arguments.split())
    assert not list(tmp_path.glob("*evaluation"))


def test_baseline_on_tsunami(data_directory):
    result = panochange.evaluate(
        data_directory / "pcd", predictions=data_directory / "pcd/TSUNAMI/mask"
    )
    assert result.methods["mask"].pixels.f1 == 1
    assert result.baseline.pixels.f1 == pytest.approx(0.447, abs=0.0005)


@pytest.mark.parametrize("values", [(0, 1, 0), (0, 1, 255), (0, 255, 0), (0, 255, 255)])
def test_pixels_of_255_in_a_class_mask_are_ignored(tmp_path, values):
    for name, truth in write_pairs(tmp_path / "set", "ab").items():
        class_index = truth.astype(int)
        class_index[:12] = 2
        save_image(tmp_path / "set/mask" / f"{name}.png", np.uint8([0, 1, 255])[class_index])
        save_image(tmp_path / "saved" / f"{name}.png", np.uint8(values)[class_index])
    result = panochange.evaluate(
        tmp_path / "set", compute_difference, predictions=tmp_path / "saved"
    )
    assert [scores.pixels.f1 for scores in result.methods.values()] == [1, 1]
    assert result.results["everything changed"][0].counts == (12 * 16, 20 * 64 - 12 * 16, 0)
    assert "pixels of 255 are ignored" in " ".join(result.list_notes())


def test_black_masks_score_1_against_themselves_and_against_white_predictions(tmp_path):
    write_pairs(tmp_path / "set", white=0, black=255)
    write_pairs(tmp_path / "white")
    paths = tmp_path / "set/mask", tmp_path / "white/mask"
    result = panochange.evaluate(tmp_path / "set", predictions=paths)
    assert [scores.pixels.f1 for scores in result.methods.values()] == [1, 1]
