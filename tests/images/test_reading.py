"""Decoding of photos in the formats that users have, and the inference of their cameras."""

import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from panochange import Camera, PanochangeError
from panochange.images.reading import read_photo

from ..helpers.photos import create_gpano_xmp, render_view

SUFFIXES = ["jpg", "jfif", "PNG", "tif", "webp", "bmp", "avif"]
HEIC_PATH = Path(__file__).parents[1] / "data/rotated.heic"


@pytest.fixture
def rgb():
    coarse = np.random.default_rng(0).integers(30, 230, (6, 8, 3), np.uint8)
    return cv2.resize(coarse, (160, 120), interpolation=cv2.INTER_LINEAR)


def compute_mean_error(actual, expected):
    return np.abs(actual.astype(int) - expected).mean()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_each_format_is_read_from_a_non_ascii_path(rgb, tmp_path, suffix):
    Image.fromarray(rgb).save(path := tmp_path / f"東北 straße.{suffix}")
    assert compute_mean_error(read_photo(path).rgb, rgb) < 4


def test_heic_is_read_and_rotated_once():
    photo = read_photo(HEIC_PATH)
    assert photo.shape == (48, 64)
    expected = [[[200, 40, 40], [40, 200, 40]], [[40, 40, 200], [200, 200, 200]]]
    assert compute_mean_error(photo.rgb[12::24, 16::32], expected) < 6


@pytest.mark.parametrize(("mode", "suffix"), [("L", "png"), ("P", "png"), ("CMYK", "jpg")])
def test_gray_palette_and_cmyk_become_rgb(rgb, tmp_path, mode, suffix):
    image = Image.fromarray(rgb).convert(mode)
    image.save(path := tmp_path / f"a.{suffix}")
    assert compute_mean_error(read_photo(path).rgb, np.asarray(image.convert("RGB"))) < 4


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channel_count", [1, 3, 4])
@pytest.mark.parametrize("white_level", [4095, 65535])
def test_16_bit_files_are_scaled_from_their_depth(
    rgb, tmp_path, suffix, channel_count, white_level
):
    colors = np.rint(rgb[..., :channel_count][..., ::-1] / 255 * white_level).astype(np.uint16)
    alpha = np.full((120, 160, channel_count // 4), 65535, np.uint16)
    cv2.imwrite(path := tmp_path / f"a.{suffix}", np.dstack([colors, alpha]))
    assert compute_mean_error(read_photo(path).rgb, rgb[..., :channel_count]) < 1


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x,
        lambda x: x.permute(2, 0, 1),
        lambda x: (x.permute(2, 0, 1)[None] / 255).requires_grad_(),
        lambda x: (x / 255).bfloat16(),
    ],
    ids=["HWC", "CHW", "NCHW with gradient", "bfloat16"],
)
def test_tensors_are_read_like_arrays(rgb, convert):
    assert compute_mean_error(read_photo(convert(torch.from_numpy(rgb))).rgb, rgb) < 1


def test_floats_may_slightly_exceed_one(rgb):
    assert compute_mean_error(read_photo(rgb / 220).rgb, (rgb / 220 * 255).clip(0, 255)) < 1


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
def test_exif_orientation_is_applied(rgb, tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(rgb)).save(path := tmp_path / f"a.{suffix}", exif=exif)
    photo = read_photo(path)
    assert photo.shape == (120, 160)
    assert compute_mean_error(photo.rgb, rgb) < 4


def test_a_large_jpeg_is_decoded_at_a_reduced_size(rgb, tmp_path):
    Image.fromarray(rgb).resize((1600, 1200)).save(path := tmp_path / "a.jpg")
    photo = read_photo(path, width=350)
    assert (photo.shape, photo.rgb.shape) == ((1200, 1600), (300, 400, 3))


def test_transparent_pixels_and_black_padding_are_not_valid(rgb):
    alpha = np.full((120, 160, 1), 255, np.uint8)
    alpha[:, 50:60], rgb[100:] = 0, 0
    valid = read_photo(np.dstack([rgb, alpha])).valid
    assert not valid[:, 50:60].any()
    assert not valid[100:].any()
    assert valid[:95, 60:].all()


@pytest.mark.parametrize("noise", [0, 1.5])
@pytest.mark.parametrize("gain", [0.25, 1])
def test_a_dark_border_of_a_night_photo_is_not_padding(simulated_panoramas, noise, gain):
    day = simulated_panoramas[0][100:340, 600:920]
    y, x = np.mgrid[-1:1:240j, -1:1:320j]
    night = day * gain * np.exp(-5 * (x**2 + y**2))[..., None]
    night = np.uint8((night + np.random.default_rng(0).normal(0, noise, day.shape)).clip(0))
    assert read_photo(night).valid is None


def test_bars_around_a_night_photo_are_padding(simulated_panoramas):
    night = np.pad(simulated_panoramas[0][100:340, 600:920] // 8, ((30, 30), (0, 0), (0, 0)))
    valid = read_photo(night).valid
    assert not valid[:30].any()
    assert valid[35:265].all()


def test_the_camera_follows_the_shape_and_the_edges(simulated_panoramas):
    sphere = simulated_panoramas[0]
    assert read_photo(sphere).camera == Camera()
    assert read_photo(sphere[144:368]).camera == Camera.from_strip((224, 1024))
    assert read_photo(sphere[56:456]).camera == Camera.from_strip((400, 1024))
    assert read_photo(sphere[144:368, :800]).camera == Camera.from_strip((224, 800), wraps=False)
    assert read_photo(sphere, "perspective").camera.projection == "perspective"
    for shape in ((300, 400), (300, 600), (300, 720)):
        camera = Camera.from_perspective(shape)
        assert read_photo(render_view(np.roll(sphere, 180, 1), camera, shape)).camera == camera


@pytest.mark.parametrize(
    ("box", "projection", "expected"),
    [
        ((1000, 400, 1600, 1200), "equirectangular", (False, 50, -70, 160, 0)),
        ((600, 400, 1600, 1200), "equirectangular", (False, 50, -70, 160, -40)),
        ((3200, 400, 1600, 1200), "equirectangular", (False, 50, -70, 160, -140)),
        ((1036, 327, 1528, 1146), "cylindrical", (False, 45, -45, 152.8, 0)),
    ],
)
def test_gpano_properties_determine_the_camera(rgb, tmp_path, box, projection, expected):
    xmp = create_gpano_xmp(box, (3600, 1800), projection)
    Image.fromarray(rgb).save(tmp_path / "a.jpg", xmp=xmp)
    actual_projection, *actual = vars(read_photo(tmp_path / "a.jpg").camera).values()
    assert actual_projection == projection
    assert actual == pytest.approx(expected, abs=0.01)


def test_the_exif_focal_length_determines_the_field_of_view(rgb, tmp_path):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 18
    Image.fromarray(rgb).resize((180, 120)).save(tmp_path / "a.jpg", exif=exif)
    assert read_photo(tmp_path / "a.jpg").camera.span_deg == pytest.approx(90)


@pytest.mark.parametrize("surround", ["black", "gray", "flared"])
def test_a_dual_fisheye_is_rejected(simulated_panoramas, surround):
    y, x = np.mgrid[:512, :1024]
    radius = np.hypot(x % 512 - 256, y - 256)[..., None] / 250
    background = {"black": 0, "gray": 90, "flared": 180 * np.exp(4 - 4 * radius.clip(1))}[surround]
    with pytest.raises(PanochangeError, match="dual-fisheye"):
        read_photo(np.where(radius < 1, simulated_panoramas[0], np.uint8(background)))


@pytest.mark.parametrize("suffix", [*SUFFIXES, "heic"])
@pytest.mark.parametrize("kept_share", [0, 0.01, 0.6])
def test_a_truncated_file_is_named(rgb, tmp_path, suffix, kept_share):
    path = tmp_path / f"cut.{suffix}"
    HEIC_PATH.copy(path) if suffix == "heic" else Image.fromarray(rgb).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept_share)])
    with pytest.raises(PanochangeError, match=rf"cut\.{suffix}: is"):
        read_photo(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_corrupt_file_is_read_or_named(rgb, tmp_path, suffix):
    Image.fromarray(rgb).save(path := tmp_path / f"bad.{suffix}")
    original, rng = np.fromfile(path, np.uint8), np.random.default_rng(0)
    for _ in range(20):
        corrupt = original.copy()
        corrupt[rng.integers(300, size=3)] = rng.integers(256, size=3)
        corrupt.tofile(path)
        try:
            assert read_photo(path).rgb.shape[2] == 3
        except PanochangeError as error:
            assert str(error).startswith(str(path))


def test_an_oversized_image_is_rejected_from_its_header(rgb, tmp_path):
    Image.fromarray(rgb).save(path := tmp_path / "huge.png")
    header = b"IHDR" + struct.pack(">IIBBBBB", 26_000, 13_000, 8, 2, 0, 0, 0)
    data = path.read_bytes()
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(PanochangeError, match="300 megapixels"):
        read_photo(path)
