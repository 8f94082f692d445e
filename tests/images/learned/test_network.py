"""The boundary refiner, with the shipped weights."""

import torch

from panochange.images.learned.method import load_head
from panochange.weights import WEIGHTS_DIRECTORY


def test_refining_only_candidates_gives_the_mask_of_refining_everything():
    refiner = load_head(WEIGHTS_DIRECTORY / "fast.safetensors")[0].eval().refiner
    pixels = torch.full((1, 2, 3, 96, 200), 120, dtype=torch.uint8)
    logits = torch.full((1, 2, 48, 100), -6.0)
    for date, top, left in ((0, 8, 10), (1, 30, 80)):
        pixels[0, date, 0, 2 * top + 3 : 2 * top + 23, 2 * left + 3 : 2 * left + 27] = 230
        logits[0, date, top : top + 12, left : left + 14] = 2
    with torch.no_grad():
        expected, actual = (
            refiner(logits, pixels) > 0,
            refiner.refine_candidates(logits, pixels) > 0,
        )
    interpolated = torch.nn.functional.interpolate(logits, scale_factor=2, mode="bilinear") > 0
    assert expected.sum() > 800
    assert (actual != expected).sum() < (interpolated != expected).sum() / 4
