"""The pipeline around a method: cameras that differ, excluded pixels, headings and caching."""

import gc
import weakref

import cv2
import numpy as np
import pytest
from PIL import Image

from panochange import Camera, Detector, PanochangeError, detect
from panochange.images.cropping import ImageBand, crop_to_band, get_compared_band
from panochange.images.detector import UNKNOWN_CLASS
from panochange.images.registration import register_encodings
from panochange.labels import ALL_CLASSES
from panochange.metrics import count_pixel_outcomes

from ..helpers.photos import create_gpano_xmp, fill_rings, insert_box, render_view


def compute_difference(rgb0, rgb1):
    """A custom method that tolerates resampling."""
    return cv2.medianBlur(cv2.absdiff(rgb0, rgb1), 9).max(axis=2) > 40


def assert_only_the_box_changed(change, box):
    assert change.alignment.matched
    assert change.mask[box].mean() > 0.5
    assert change.mask[~cv2.dilate(box.view(np.uint8), np.ones((25, 25))).view(bool)].mean() < 0.01


@pytest.fixture
def sphere(simulated_panoramas):
    return simulated_panoramas[0]


def test_a_function_is_a_method(simulated_strips):
    changed, box = insert_box(simulated_strips[0], 700, 70, 64)
    change = detect(simulated_strips[0], changed, lambda a, b: (a != b).any(axis=2))
    assert (change.mask == box).all()


def test_transparent_and_masked_pixels_are_not_compared(simulated_strips, get_detector, tmp_path):
    before, (after, excluded) = simulated_strips[0], insert_box(simulated_strips[0], 700, 70, 64)
    after, box = insert_box(after, 250, 70, 64)
    Image.fromarray(excluded).save(tmp_path / "mask.png")
    for change in (
        get_detector("fast")(before, np.dstack([after, ~excluded * np.uint8(255)])),
        get_detector("fast", mask=tmp_path / "mask.png")(before, after),
    ):
        assert not change.valid[excluded].any()
        assert change.valid[~excluded].mean() > 0.99
        assert_only_the_box_changed(change, box)


def test_colors_under_transparency_reach_no_output(sphere, get_detector):
    def run(rgb):
        rgba = np.dstack([rgb, ~plate * np.uint8(255)])
        change, stages, _ = get_detector("fast").with_stages(rgba, rgba)
        return [change.t0, change.t1, *stages.values()]

    with_plate, plate = insert_box(sphere, 700, 250, 31)
    np.testing.assert_equal(run(with_plate), run(sphere))


def test_a_photo_of_two_to_one_is_compared_to_its_lower_edge(sphere, get_detector):
    before = render_view(np.roll(sphere, 180, 1), Camera.from_perspective((320, 640)), (320, 640))
    after, box = insert_box(before, 200, 250, 64)
    change = get_detector("fast")(before, after)
    assert change.camera.projection == "perspective"
    assert_only_the_box_changed(change, box)


@pytest.mark.parametrize("is_t0_padded", [True, False])
def test_a_panorama_in_a_black_canvas_matches_itself(sphere, get_detector, is_t0_padded):
    def pad(rgb):
        small = cv2.resize(rgb, (832, 416), interpolation=cv2.INTER_AREA)
        return np.pad(small, ((0, 96), (0, 192), (0, 0)))

    after, box = insert_box(sphere, 700, 200, 64)
    if is_t0_padded:
        change = get_detector("fast")(pad(sphere), after)
        box = pad(np.dstack([box * np.uint8(255)] * 3))[..., 0] > 127
        assert not change.valid[:, 832:].any()
    else:
        change = get_detector("fast")(sphere, pad(after))
    assert change.alignment.yaw_deg == pytest.approx(0, abs=0.5)
    assert change.regions[0].bearing_deg == pytest.approx(732 / 1024 * 360 - 180, abs=5)
    assert_only_the_box_changed(change, box)


@pytest.mark.parametrize("stated_offset_px", [0, 256])
def test_gpano_crops_keep_their_own_angles(sphere, get_detector, tmp_path, stated_offset_px):
    after, box = insert_box(sphere, 600, 200, 56)
    for name, rgb, left, width, offset in (
        ("t0.png", sphere, 200, 614, 0),  # 216 degrees
        ("t1.png", after, 360, 410, stated_offset_px),  # 144 degrees
    ):
        xmp = create_gpano_xmp((left + offset, 144, width, 224), (1024, 512))
        Image.fromarray(rgb[144:368, left : left + width]).save(
            tmp_path / name, "JPEG", xmp=xmp, quality=95
        )
    change = get_detector("fast")(tmp_path / "t0.png", tmp_path / "t1.png")
    assert change.shape == (224, 614)
    assert not change.valid[:, :150].any()
    assert change.alignment.yaw_deg == pytest.approx(-stated_offset_px / 1024 * 360, abs=1)
    assert_only_the_box_changed(change, box[144:368, 200:814])
    region = change.regions[0]
    assert region.bearing_deg == pytest.approx(628 / 1024 * 360 - 180, abs=5)
    outline = fill_rings(region.outline_t1, change.t1_shape)
    assert count_pixel_outcomes(outline, box[144:368, 360:770]).iou > 0.5


@pytest.mark.parametrize(
    "camera1",
    [
        Camera("cylindrical", False, 35, -25, 150, 60),
        Camera.from_intrinsics((400, 300), fx=260, fy=250, cx=120, cy=220),
    ],
    ids=str,
)
def test_different_cameras_are_compared_where_they_overlap(sphere, camera1):
    is_pinhole = camera1.projection == "perspective"
    camera0 = Camera.from_perspective((300, 400), 90) if is_pinhole else Camera()
    after, _ = insert_box(sphere, 500, 220, 40)
    shape0 = (300, 400) if is_pinhole else sphere.shape
    detector = Detector(compute_difference)
    change = detector(
        detector.read(before := render_view(sphere, camera0, shape0), camera0),
        detector.read(render_view(after, camera1, (400, 300)), camera1),
    )
    assert 0.1 < change.valid_share < 0.8
    box = (render_view(after, camera0, shape0) != before).any(axis=2)
    assert_only_the_box_changed(change, box)


def test_photos_of_different_shapes_are_comparable_without_metadata(sphere, get_detector):
    before = render_view(np.roll(sphere, 180, 1), Camera.from_perspective((360, 480)), (360, 480))
    after, box = insert_box(before, 200, 150, 64)
    change = get_detector("fast")(before, cv2.resize(after[45:315], (640, 360)))
    assert not change.valid[:40].any()
    assert_only_the_box_changed(change, box)


def test_the_road_is_compared_and_two_different_vehicles_are_not(sphere, get_detector):
    other_vehicle = sphere.copy()
    other_vehicle[395:] = np.roll(sphere[395:], 256, axis=1) * [0.3, 0.5, 1]
    camera = get_compared_band(Camera())
    rgbs = [crop_to_band(rgb, Camera(), camera) for rgb in (sphere, other_vehicle)]
    bands = [ImageBand(rgb, np.ones(rgb.shape[:2], bool), camera) for rgb in rgbs]
    encodings = get_detector("accurate")._method.encoder(bands, [1024] * 2)
    valid = register_encodings(*encodings, align=True, yaw_deg=None).valid
    assert valid[(rgbs[0] != rgbs[1]).any(axis=2)].mean() < 0.1
    road_rows = np.s_[round(94 / 180 * 512) : round(104 / 180 * 512)]  # -28 to -38 degrees
    assert valid[road_rows].mean() > 0.5


def test_a_given_heading_resolves_a_symmetric_street(simulated_strips, get_detector):
    before = np.tile(simulated_strips[0][:, 512:], (1, 2, 1))
    after, box = insert_box(before, 700, 70, 64)
    for heading_deg in (0, 180):
        change = get_detector("fast", camera="strip")(before, after, heading_deg=heading_deg)
        assert abs(change.alignment.yaw_deg) == heading_deg
        assert_only_the_box_changed(change, np.roll(box, heading_deg * 1024 // 360, axis=1))
    with pytest.raises(PanochangeError, match=r"`heading_deg` .* `align`"):
        detect(before, after, compute_difference, heading_deg=10)


def test_a_photo_is_encoded_once_and_its_encoding_is_freed_with_it(simulated_strips, get_detector):
    detector = get_detector("fast")
    photos = [detector.read(rgb) for rgb in simulated_strips[:2]]
    encoding = weakref.ref(detector.encode(photos[0]))
    [alignment] = detector.match(photos[0], photos[1:])
    assert detector.align_pairs([photos], [None])[0].pair.alignment == alignment
    assert detector.encode(photos[0]) is encoding()
    del photos
    gc.collect()
    assert encoding() is None


def test_classes_cover_the_whole_frame(sphere, get_detector):
    classes = get_detector("fast").classify(sphere)
    assert classes.shape == (32, 64)
    assert (classes[0] == UNKNOWN_CLASS).all()
    assert ALL_CLASSES[classes[6, 32]] == "sky"
    assert Detector(compute_difference).classify(sphere) is None


@pytest.mark.parametrize("method", ["accurate", "fast"])
def test_rubble_is_debris_and_a_street_is_not(data_directory, get_detector, method):
    def find_debris(path):
        return get_detector(method).classify(data_directory / path) == ALL_CLASSES.index("debris")

    assert find_debris("pcd/TSUNAMI/t1/00000046.jpg")[-3:].mean() > 0.4  # not a training image
    assert find_debris(min((data_directory / "camvid/val").iterdir())).mean() < 0.01
