"""The accuracy of a learned method: `python -m benchmarks.robustness METHOD FOLDS STREETS`.

FOLDS is the directory that `train --cross-validate` wrote, so that no TSUNAMI pair is scored by a
model that trained on it. STREETS is a simulated dataset. All other rows use the shipped weights.
"""

import csv
import io
import itertools
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from scipy.stats import spearmanr

from panochange import ChangeMap, Detector
from panochange.datasets.image_pairs import read_image_pairs
from panochange.images.reading import read_photo
from panochange.metrics import count_pixel_outcomes
from panochange.simulation.drive import simulate_drive

from .inserted_objects import render_boxes, sample_boxes
from .timing import get_data_directory, print_row

CAMVID_MOVING_LABELS = (8, 9, 10, 11)  # cars, pedestrians, cyclists and void
# The step between two frames of amsterdam-sequence: 5 m, 30 degrees right of the image's center.
AMSTERDAM_STEP_M = 5 * np.array([0.5, 0.866, 0])
MILTON_GRADES = ("mild", "moderate", "severe")


def roll_randomly(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.roll(rgb, rng.integers(rgb.shape[1]), axis=1)


def relight(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Change gamma, exposure and white balance, and recompress, without training's augmentation."""
    gains = rng.uniform(0.7, 1.3) * rng.uniform(0.9, 1.1, 3)
    table = 255 * (np.linspace(0, 1, 256)[:, None] ** rng.uniform(0.7, 1.4) * gains).clip(0, 1)
    image = Image.fromarray(cv2.LUT(rgb, table.astype(np.uint8)[None]))
    image.save(jpeg := io.BytesIO(), "JPEG", quality=int(rng.integers(40, 90)))
    return np.asarray(Image.open(jpeg))


def read_csv_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def print_false_positives(name: str, changes: list[ChangeMap]) -> None:
    flagged, valid = np.mean([(c.changed_share, c.valid_share) for c in changes], axis=0)
    print_row(
        f"{name}: flagged share of the valid pixels", f"{flagged:.1%}, with {valid:.0%} valid"
    )


def measure_amsterdam(detector: Detector) -> None:
    directory, rng = get_data_directory(), np.random.default_rng(0)
    paths = sorted((directory / "amsterdam-sequence").iterdir())
    pairs = list(itertools.pairwise(read_photo(path, width=2000).rgb for path in paths))
    print_false_positives("Amsterdam, 5 m apart", [detector(*pair) for pair in pairs])
    print_false_positives("The same, relit", [detector(t0, relight(t1, rng)) for t0, t1 in pairs])
    textures = [
        read_photo(path).rgb for path in sorted(directory.glob("berlin/kudamm/after/*"))[::9]
    ]
    removed, added = [], []
    for index, (t0, t1) in enumerate(pairs * 2):
        t1 = relight(t1, rng) if index % 2 else t1
        boxes = sample_boxes(rng, 6, textures)
        boxes = [box for box in boxes if np.linalg.norm(box[0] - AMSTERDAM_STEP_M) > 3.5]
        with_boxes0, masks0 = render_boxes(t0, boxes, np.zeros(3))
        with_boxes1, masks1 = render_boxes(t1, boxes, AMSTERDAM_STEP_M)
        removal, addition = detector(with_boxes0, t1), detector(t0, with_boxes1)
        in_t1 = np.zeros(t1.shape[:2], np.uint8)
        for region in addition.regions:
            cv2.fillPoly(in_t1, [np.array(ring) for ring in region.outline_t1 or ()], (1,))
        removed += [removal.mask[mask].mean() for mask in masks0 if is_larger(mask, 5)]
        added += [
            (in_t1[mask1].mean(), addition.mask[mask0].mean())
            for mask0, mask1 in zip(masks0, masks1, strict=True)
            if is_larger(mask1, 5)
        ]
    in_t1_frame, transferred = (np.array(added) >= 0.5).mean(0)
    recall = np.mean(np.array(removed) >= 0.5)
    print_row("Boxes of 5 degrees in t0, half marked", f"{recall:.0%} of {len(removed)}")
    print_row(
        "Boxes of 5 degrees in t1, half marked",
        f"{in_t1_frame:.0%} of {len(added)} in t1's outlines, {transferred:.0%} in t0's mask",
    )


def is_larger(mask: np.ndarray, size_deg: float) -> bool:
    """Return whether the bounding box of a mask on a sphere has both sides over `size_deg`."""
    return min(mask.any(0).sum(), mask.any(1).sum()) * 360 / mask.shape[1] >= size_deg


def measure_unchanged_streets(detector: Detector) -> None:
    changes = []
    for seed, opposite in itertools.product((1000, 1001), (False, True)):
        with tempfile.TemporaryDirectory() as name:
            drive = Path(name, "drive")
            simulate_drive(drive, 2, seed, apart_m=5, opposite=opposite, changes=False)
            rows = read_csv_rows(drive / "truth.csv")
            changes += [detector(drive / row["before"], drive / row["after"]) for row in rows]
    print_false_positives("Simulated unchanged streets, 5 m apart", changes)


def measure_simulated_recall(detector: Detector, streets: Path) -> None:
    shares, f1_scores = [], []
    for pair in read_image_pairs(streets / "photos"):
        mask, truth = detector(pair.t0, pair.t1).mask, pair.read_ground_truth().changed
        _, labels, boxes, _ = cv2.connectedComponentsWithStats(truth.view(np.uint8))
        is_large = boxes[1:, 2:4].min(axis=1) * 360 / truth.shape[1] >= 3
        shares += list((np.bincount(labels.ravel(), mask.ravel())[1:] / boxes[1:, 4])[is_large])
        f1_scores.append(count_pixel_outcomes(mask, truth).f1)
    half, tenth = (np.mean(np.array(shares) >= share) for share in (0.5, 0.1))
    print_row(
        "Simulated changes of 3 degrees",
        f"{half:.0%} of {len(shares)} half marked, {tenth:.0%} a tenth; "
        f"F1 {np.mean(f1_scores):.3f}",
    )


def measure_berlin(detector: Detector) -> None:
    directory = get_data_directory() / "berlin/a100"
    after, rows = sorted((directory / "after").iterdir()), []
    for row in read_csv_rows(directory / "truth.csv"):
        index = after.index(directory / "after" / row["after"])
        candidates = [after[index], after[index + (30 if index + 30 < len(after) else -30)]]
        alignments = detector.match(directory / "before" / row["before"], candidates)
        rows.append([alignment.matched for alignment in alignments])
    true_share, false_share = np.mean(rows, axis=0)
    print_row("Berlin A100 pairs matched", f"{true_share:.0%}; 30 frames apart {false_share:.0%}")


def measure_milton(detector: Detector) -> None:
    directory = get_data_directory() / "milton"
    rows = read_csv_rows(directory / "pairs.csv")
    changes = [detector(directory / row["before"], directory / row["after"]) for row in rows]
    grades = [MILTON_GRADES.index(row["severity"]) for row in rows]
    correlation = spearmanr([change.changed_share for change in changes], grades).statistic
    print_row("Milton: Spearman of the changed share with the grade", f"{correlation:.2f}")


def measure_tsunami(detectors: dict[int, Detector]) -> None:
    """Score the pairs of each fold that `detectors` has a model for."""
    pairs, rng, rows = read_image_pairs(get_data_directory() / "pcd"), np.random.default_rng(0), []
    for index, pair in enumerate(pairs):
        if pair.fold not in detectors:
            continue
        t0, t1 = read_photo(pair.t0).rgb, read_photo(pair.t1).rgb
        detector, source = detectors[pair.fold], (t0, t1)[index % 2]
        plain, rolled = detector(t0, t1), detector(t0, roll_randomly(t1, rng))
        relit = detector(source, relight(roll_randomly(source, rng), rng))
        # Pairs with close indices can show one location.
        [unrelated] = detector.match(t0, [pairs[(index + rng.integers(10, 70)) % len(pairs)].t1])
        truth = pair.read_ground_truth().changed
        scores = [count_pixel_outcomes(change.mask, truth).f1 for change in (plain, rolled)]
        flags = [not alignment.matched for alignment in (plain.alignment, unrelated)]
        rows.append([*scores, relit.changed_share, relit.valid_share, *flags])
    f1, rolled_f1, flagged, valid, true_rejected, unrelated_rejected = np.mean(rows, axis=0)
    print_row("TSUNAMI F1, cross-validated", f"{f1:.4f}")
    print_row("F1 lost when t1 is rolled", f"{f1 - rolled_f1:.3f}")
    print_row("Flagged against a relit copy", f"{flagged:.2%}, with {valid:.0%} valid")
    print_row("True pairs called no match", f"{true_rejected * len(rows):.0f} of {len(rows)}")
    print_row("Unrelated pairs called no match", f"{unrelated_rejected:.0%}")


def measure_gsv_thumbnails(detector: Detector) -> None:
    scores = []
    for pair in read_image_pairs(get_data_directory() / "gsv-thumbnails", "white"):
        t0, t1, mask = (
            Image.open(path).convert("RGB").resize((1024, 224), Image.Resampling.BICUBIC)
            for path in (pair.t0, pair.t1, pair.mask)
        )
        truth = np.asarray(mask)[..., 0] > 127
        scores.append(count_pixel_outcomes(detector(t0, t1).mask, truth).f1)
    print_row("F1 on the GSV thumbnails", f"{np.mean(scores):.3f}")


def measure_camvid(detector: Detector) -> None:
    frames, rows = sorted((get_data_directory() / "camvid/val").iterdir()), []
    for paths in list(zip(frames, frames[5:], strict=False))[::3]:
        change = detector(*paths)
        labels = [Image.open(path.parents[1] / "valannot" / f"{path.stem}.png") for path in paths]
        is_static = ~np.isin(labels, CAMVID_MOVING_LABELS).any(axis=0)
        rows.append([change.mask[is_static & change.valid].mean(), change.valid_share])
    flagged, valid = np.mean(rows, axis=0)
    print_row(
        "CamVid, five frames apart: static scene flagged", f"{flagged:.1%}, with {valid:.0%} valid"
    )


if __name__ == "__main__":
    method, folds_directory, streets_directory = sys.argv[1:]
    shipped = Detector(method)
    measure_amsterdam(shipped)
    measure_unchanged_streets(shipped)
    measure_simulated_recall(shipped, Path(streets_directory))
    measure_berlin(shipped)
    measure_milton(shipped)
    fold_paths = Path(folds_directory).glob("fold-*.safetensors")
    measure_tsunami({int(path.stem[5:]): Detector(weights=path) for path in fold_paths})
    measure_gsv_thumbnails(shipped)
    measure_camvid(shipped)
