"""Mask decoding, polarity and image encoding."""

import warnings

import numpy as np
import pytest
from PIL import Image

from panochange import PanochangeError
from panochange.io.images import (
    open_image,
    read_ground_truth,
    read_mask,
    resolve_polarity,
    write_image,
)

BOX = np.pad(np.ones((8, 8), bool), 12)


@pytest.mark.parametrize(
    "pixels",
    [
        BOX,
        BOX * np.uint8(1),
        BOX * np.uint16(65535),
        BOX[..., None] * np.uint8([255, 0, 0]),
        BOX[..., None] * np.uint8([0, 0, 0, 255]),
    ],
    ids=["bits", "ones", "16-bit", "red", "black on transparent"],
)
def test_every_encoding_of_a_mask_is_read_alike(tmp_path, pixels):
    Image.fromarray(pixels).save(path := tmp_path / "mask.png")
    assert (read_mask(path) == BOX).all()
    assert (read_ground_truth(path).changed == BOX).all()
    assert (read_ground_truth(path, "black").changed == ~BOX).all()


def test_255_beside_ones_means_ignore(tmp_path):
    values = BOX.astype(np.uint8)
    values[:4] = 255
    write_image(path := tmp_path / "mask.png", values)
    changed, valid = read_ground_truth(path)
    assert (changed == BOX).all()
    assert (valid == (values != 255)).all()


def test_a_stray_one_does_not_turn_change_into_ignore(tmp_path):
    values = np.pad(np.full((20, 20), 255, np.uint8), 6)
    values[3, 3] = 1
    write_image(path := tmp_path / "mask.png", values)
    changed, valid = read_ground_truth(path)
    assert (changed == (values == 255)).all()
    assert valid.all()


@pytest.mark.parametrize("channel_count", [3, 4])
def test_a_png_keeps_the_channel_order(tmp_path, channel_count):
    pixels = BOX[..., None] * np.uint8([10, 20, 30, 40][:channel_count])
    write_image(path := tmp_path / "a.png", pixels)
    with open_image(path) as image:
        assert (np.asarray(image) == pixels).all()


def test_black_is_never_assumed_to_mean_change():
    assert resolve_polarity(None, 0.2, "masks") == "white"
    assert resolve_polarity("black", 0.8, "masks") == "black"
    with pytest.raises(PanochangeError, match=r"80% white.*`polarity`"):
        resolve_polarity(None, 0.8, "masks")


def test_pillows_settings_are_overridden_only_while_an_image_is_open(tmp_path, monkeypatch):
    write_image(path := tmp_path / "a.png", BOX)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    filters = list(warnings.filters)
    with open_image(path) as image:
        assert image.size == (32, 32)
    assert Image.MAX_IMAGE_PIXELS == 100
    assert warnings.filters == filters
