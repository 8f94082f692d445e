"""Regions, ignored classes and specks, from constructed predictions without a model."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from panochange import Camera
from panochange.images.cropping import ImageBand
from panochange.images.debris import DebrisClassifier
from panochange.images.methods import ImagePrediction
from panochange.images.pair import build_aligned_pair
from panochange.images.postprocessing import PairContext, build_change_map, remove_specks
from panochange.images.reading import Photo
from panochange.images.semantics import compute_semantic_maps
from panochange.labels import CLASSES
from panochange.results.alignment import Alignment

from ..helpers.photos import fill_rings

GRID, CELL_PX = (18, 72), 10  # cells of 5 degrees
SHAPE = (GRID[0] * CELL_PX, GRID[1] * CELL_PX)
BUILDING, CAR = np.s_[3:13, 10:26], np.s_[11:15, 14:20]


def create_mask(cells):
    mask = np.zeros(GRID, bool)
    mask[cells] = True
    return mask.repeat(CELL_PX, 0).repeat(CELL_PX, 1)


def create_encoding(objects, roll_cells):
    """Return the encoding of ground with (class, cells) on it. Debris also looks like a vehicle."""
    names = np.full(GRID, "ground", object)
    for name, cells in objects:
        names[cells] = name
    names = np.roll(names, roll_cells, axis=1)
    classes = np.where(names == "debris", "vehicle", names)[..., None] == np.array(CLASSES)
    appearance = torch.from_numpy(np.float32(names == "debris"))[..., None]
    return SimpleNamespace(
        classes=np.float32(classes), appearance=appearance, valid_share=np.ones(GRID)
    )


def build_result(before, after, changed0=(), changed1=(), *, yaw_deg=0, ignore=(), **overrides):
    """Return the result of a perfect prediction. All cells are given in the aligned frame."""
    camera, rgb = Camera.from_strip(SHAPE), np.zeros((*SHAPE, 3), np.uint8)
    band, photo = ImageBand(rgb, np.ones(SHAPE, bool), camera), Photo(rgb, None, camera)
    encodings = create_encoding(before, 0), create_encoding(after, -yaw_deg // 5)
    pair = build_aligned_pair(band, band, Alignment(yaw_deg), encodings)
    date_scores = np.zeros((2, *SHAPE), np.float32)
    for scores, boxes in zip(date_scores, (changed0, changed1), strict=True):
        for cells in boxes:
            scores[create_mask(cells)] = 0.9
    arguments = {"score": date_scores.max(0), "stages": {}, "date_scores": date_scores}
    prediction = ImagePrediction(**arguments | overrides)
    classifier = DebrisClassifier(torch.tensor([20.0]), torch.tensor(-10.0))
    return build_change_map(
        PairContext((photo, photo), (camera, camera), pair),
        prediction,
        compute_semantic_maps(pair, prediction, classifier),
        method="test",
        threshold=0.5,
        ignored_classes=ignore,
        details={},
    )


def describe_regions(change):
    return [(region.kind, region.before, region.after) for region in change.regions]


def compute_iou(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.mark.parametrize("overrides", [{}, {"date_scores": None}], ids=["dates", "classes only"])
def test_a_building_and_the_car_in_front_of_it_are_separate_regions(overrides):
    change = build_result(
        [("building", BUILDING)], [("vehicle", CAR)], [BUILDING], [CAR], **overrides
    )
    building, car = change.regions
    assert (building.kind, building.before, building.after) == ("removed", "building", "ground")
    assert (car.kind, car.class_name) == ("added", "vehicle")
    assert compute_iou(fill_rings(car.outline, SHAPE), create_mask(CAR)) > 0.85
    assert building.area_px + car.area_px == change.mask.sum()
    assert change.share_by_class == {
        region.class_name: region.area_px / change.valid.sum() for region in change.regions
    }


def test_the_kind_follows_the_date_that_shows_the_object():
    cells = np.s_[4:10, 12:20]
    building, tree = [("building", BUILDING)], [("building", BUILDING), ("vegetation", cells)]
    assert describe_regions(build_result(building, tree, [], [cells])) == [
        ("added", "building", "vegetation")
    ]
    assert describe_regions(build_result(tree, building, [cells], [])) == [
        ("removed", "vegetation", "building")
    ]
    assert describe_regions(build_result(building, building, [cells], [cells])) == [
        ("changed", "building", "building")
    ]


@pytest.mark.parametrize("remains", ["ground", "debris"])
def test_a_demolished_shed_is_removed(remains):
    change = build_result([("building", CAR)], [(remains, CAR)], [CAR], [CAR])
    assert describe_regions(change) == [("removed", "building", remains)]


def test_misclassified_cells_do_not_split_an_object():
    noise = [("furniture", np.s_[5, 14]), ("vegetation", np.s_[8, 20]), ("sky", np.s_[3, 10:26])]
    change = build_result([("building", BUILDING), *noise], [], [BUILDING])
    assert describe_regions(change) == [("removed", "building", "ground")]


@pytest.mark.parametrize("overrides", [{}, {"date_scores": None}], ids=["dates", "classes only"])
def test_ignoring_vehicles_keeps_debris(overrides):
    pile = np.s_[11:15, 40:48]
    after = [("vehicle", CAR), ("debris", pile)]
    change = build_result([], after, [], [CAR, pile], ignore=("vehicle",), **overrides)
    assert describe_regions(change) == [("added", "ground", "debris")]
    assert (change.mask == create_mask(pile)).all()
    assert (change.mask == (change.score > 0.5)).all()


def test_an_ignored_car_is_dropped_unless_the_building_behind_it_is_gone():
    building, car = ("building", BUILDING), ("vehicle", CAR)
    parked = build_result([building], [building, car], [], [CAR], ignore=("vehicle",))
    assert not parked.mask.any()
    demolished = build_result([building], [car], [BUILDING], [CAR], ignore=("vehicle",))
    assert describe_regions(demolished) == [("removed", "building", "ground")]
    assert demolished.mask[create_mask(BUILDING)].mean() > 0.97


@pytest.mark.parametrize("yaw_deg", [0, 40, 85])
def test_an_added_object_is_outlined_where_t1_shows_it(yaw_deg):
    displacement = create_mask(CAR)[..., None] * np.float32([0.25, 0])
    score = np.roll(create_mask(CAR), SHAPE[1] // 4, axis=1) * np.float32(0.9)
    change = build_result(
        [], [("vehicle", CAR)], [], [CAR], yaw_deg=yaw_deg, score=score, t1_to_t0=displacement
    )
    [region] = change.regions
    assert (region.kind, region.after, region.bearing_deg) == ("added", "vehicle", -5)
    expected = np.roll(create_mask(CAR), -yaw_deg * SHAPE[1] // 360, axis=1)  # 85 is on the seam
    assert compute_iou(fill_rings(region.outline_t1, change.t1_shape), expected) > 0.9
    assert (region.bearing_t1_deg + 95 + yaw_deg) % 360 == pytest.approx(0, abs=0.5)


def test_a_surface_that_only_t0_sees_is_not_valid_unless_it_changed():
    covisibility = ~create_mask(BUILDING)
    change = build_result([("vehicle", CAR)], [], [CAR], covisibility=covisibility)
    assert (change.valid == covisibility | create_mask(CAR)).all()
    assert change.regions[0].outline_t1 == ()


@pytest.mark.parametrize("threshold", [0.3, 0.5, 0.7])
def test_specks_and_holes_are_removed_at_the_threshold_in_use(threshold):
    expected = create_mask(BUILDING)
    score = np.where(expected, np.float32(0.9), np.float32(0.1))
    score[5:7, 5:7], score[60:62, 150:152] = 0.8, 0.2
    assert ((remove_specks(score, threshold, 10) > threshold) == expected).all()
