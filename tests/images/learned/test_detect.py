"""Properties of the image methods, with the real models.

Each test of a mask has both a change that must be marked and a bound on false positives.
"""

import io

import cv2
import numpy as np
import pytest
from PIL import Image

from panochange import Camera
from panochange.datasets.image_pairs import read_image_pairs
from panochange.geometry.camera import wrap_angle_deg
from panochange.images.alignment.warping import warp_image
from panochange.metrics import count_pixel_outcomes
from panochange.results.alignment import Alignment

METHODS = ["accurate", "fast", "cnn-grid"]
LEARNED_METHODS = METHODS[:2]


def relight(rgb):
    relit = np.uint8((255 * (rgb / 255) ** 1.3 * [1.2, 1.1, 0.95]).clip(0, 255))
    Image.fromarray(relit).save(jpeg := io.BytesIO(), "JPEG", quality=50)
    return np.asarray(Image.open(jpeg))


def insert_box(rgb, x, y, side):
    """Return a copy with a striped box, and the box's mask."""
    result, box = rgb.copy(), np.zeros(rgb.shape[:2], bool)
    box[y : y + side, x : x + side] = True
    result[box] = 200, 30, 30
    result[y + side // 3 : y + side // 2, x : x + side] = 240
    return result, box


def assert_only_box_is_marked(change, box, max_false_positive_rate=0.01):
    assert change.mask[box].mean() > 0.6
    assert change.mask[~box & change.valid].mean() < max_false_positive_rate


@pytest.mark.parametrize("method", METHODS)
def test_an_image_is_unchanged_against_itself(simulated_strips, get_detector, method):
    change = get_detector(method)(simulated_strips[0], simulated_strips[0])
    assert not change.mask.any()
    assert change.valid_share > 0.8
    assert change.alignment.matched


@pytest.mark.parametrize("method", METHODS)
def test_the_mask_is_symmetric_in_the_dates(simulated_strips, get_detector, method):
    after, box = insert_box(relight(simulated_strips[0]), 700, 70, 64)
    forward = get_detector(method)(simulated_strips[0], after)
    backward = get_detector(method)(after, simulated_strips[0])
    assert_only_box_is_marked(forward, box, 0.05 if method == "cnn-grid" else 0.01)
    assert (forward.mask != backward.mask).mean() < 2e-3


@pytest.mark.parametrize("method", LEARNED_METHODS)
def test_a_simulated_street_is_scored_well_at_any_heading(
    simulated_panoramas, get_detector, method
):
    t0, t1, truth = simulated_panoramas
    plain, rolled = get_detector(method)(t0, t1), get_detector(method)(t0, np.roll(t1, 300, axis=1))
    assert min(count_pixel_outcomes(change.mask, truth).f1 for change in (plain, rolled)) > 0.6
    yaw_deg = wrap_angle_deg(rolled.alignment.yaw_deg - plain.alignment.yaw_deg)
    assert yaw_deg == pytest.approx(-300 / 1024 * 360, abs=5)
    assert plain.score.dtype == np.float32
    assert sum(plain.share_by_class.values()) == pytest.approx(plain.changed_share)
    assert plain.valid[round(512 * 30 / 180)].any(), "60 degrees up is compared"
    assert not plain.valid[-80:].any(), "the capture vehicle is not"


@pytest.mark.parametrize("method", LEARNED_METHODS)
def test_lighting_heading_and_tilt_are_not_change(simulated_panoramas, get_detector, method):
    tilted = warp_image(relight(simulated_panoramas[0]), Alignment(70, 3, -2), Camera())
    before, box = insert_box(tilted, 300, 220, 48)
    change = get_detector(method)(before, simulated_panoramas[0])
    found = change.alignment
    assert (found.yaw_deg, found.pitch_deg, found.roll_deg) == pytest.approx((70, 3, -2), abs=0.3)
    assert_only_box_is_marked(change, box)


@pytest.mark.parametrize("method", LEARNED_METHODS)
def test_parallax_is_not_change_and_a_new_object_is_placed_in_both_frames(
    displaced_views, get_detector, method
):
    change = get_detector(method)(displaced_views.unchanged[0].rgb, displaced_views.rgb_with_box)
    box0, box1 = displaced_views.box_masks
    assert change.valid_share > 0.4
    assert change.mask[~box0 & change.valid].mean() < 0.02
    in_t1 = np.zeros(box1.shape, np.uint8)
    for region in change.regions:
        if region.kind != "removed" and region.outline_t1:
            cv2.fillPoly(in_t1, [np.array(ring) for ring in region.outline_t1], 1)
    assert in_t1[box1].mean() > 0.5
    assert change.mask[box0].mean() > 0.3


def test_a_pinhole_pair_is_registered(simulated_panoramas, get_detector):
    large = cv2.resize(simulated_panoramas[0], (2048, 1024))
    t0, box = insert_box(large[300:660, 1200:1680], 200, 120, 70)
    change = get_detector("accurate")(t0, relight(large[310:670, 1250:1730]))
    assert change.camera.projection == "perspective"
    assert not change.valid[:, :45].any()
    assert change.valid[20:, 70:].mean() > 0.95
    assert_only_box_is_marked(change, box)


@pytest.mark.parametrize("method", LEARNED_METHODS)
def test_an_added_object_stays_in_place_without_a_baseline(simulated_strips, get_detector, method):
    after, box = insert_box(relight(simulated_strips[0]), 300, 150, 40)
    change = get_detector(method)(simulated_strips[0], after)
    assert change.alignment.translation is None
    assert count_pixel_outcomes(change.mask, box).iou > 0.7


def test_alignment_can_be_disabled(simulated_strips, get_detector):
    rolled = np.roll(simulated_strips[0], 200, axis=1)
    assert get_detector("fast")(simulated_strips[0], rolled).changed_share < 0.005
    unaligned = get_detector("fast", align=False)(simulated_strips[0], rolled)
    assert unaligned.alignment.yaw_deg == 0
    assert (unaligned.t1 == rolled).all()
    assert unaligned.changed_share > 0.02


def test_results_have_the_size_of_t0_and_follow_object_boundaries(
    simulated_panoramas, get_detector
):
    t0 = cv2.resize(simulated_panoramas[0], (4096, 2048))
    t1, box = insert_box(t0, 2900, 900, 160)
    t1 = cv2.resize(t1, (3000, 1500), interpolation=cv2.INTER_AREA)
    change = get_detector("accurate")(t0, t1)
    assert count_pixel_outcomes(change.mask, box).iou > 0.85
    assert change.regions[0].bearing_deg == pytest.approx(2980 / 4096 * 360 - 180, abs=1)


def test_a_larger_width_keeps_large_changes(simulated_panoramas, get_detector):
    t0, t1, truth = simulated_panoramas
    default, fine = (get_detector("fast", width=width)(t0, t1).mask for width in (None, 2048))
    assert fine[default & truth].mean() > 0.85
    assert count_pixel_outcomes(fine, truth).f1 > 0.5


def test_ignoring_classes_removes_only_their_changes(simulated_panoramas, get_detector):
    everything = get_detector("accurate")(*simulated_panoramas[:2])
    fixed = get_detector("accurate", ignore="Vehicles; people, vegetation")(
        *simulated_panoramas[:2]
    )
    assert not (fixed.mask & ~everything.mask).any()
    assert fixed.share_by_class.get("vehicle", 0) < everything.share_by_class["vehicle"] / 2
    assert fixed.share_by_class["building"] > everything.share_by_class["building"] * 0.9
    assert count_pixel_outcomes(fixed.mask, simulated_panoramas[2]).precision > 0.5


@pytest.mark.parametrize("method", LEARNED_METHODS)
def test_another_location_is_flagged_and_still_mapped(data_directory, get_detector, method):
    t0, t1 = (data_directory / "pcd/TSUNAMI" / date / "00000003.jpg" for date in ("t0", "t1"))
    assert get_detector(method)(t0, t1).alignment.matched
    change = get_detector(method)(t0, t1.with_stem("00000084"))
    assert not change.alignment.matched
    assert 0.1 < change.changed_share < 0.8


@pytest.mark.parametrize("method", LEARNED_METHODS)
def test_shipped_weights_score_well_on_real_pairs_they_never_saw(
    data_directory, get_detector, method
):
    scores = []
    for pair in read_image_pairs(data_directory / "gsv-thumbnails", "white"):
        t0, t1, mask = (
            cv2.resize(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), (1024, 224))
            for path in (pair.t0, pair.t1, pair.mask)
        )
        scores.append(
            count_pixel_outcomes(get_detector(method)(t0, t1).mask, mask[..., 0] > 127).f1
        )
    assert np.mean(scores) > 0.6


def test_real_parallax_is_not_change(data_directory, get_detector):
    t0, t1 = (
        cv2.resize(
            cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), (2000, 1000), interpolation=cv2.INTER_AREA
        )
        for path in sorted((data_directory / "amsterdam-sequence").iterdir())[:2]
    )
    t0, box = insert_box(t0, 1500, 470, 70)
    change = get_detector("accurate")(t0, t1)
    assert change.valid_share > 0.4
    assert_only_box_is_marked(change, box, 0.05)
