"""The geometry and the labels of synthesized training views."""

from dataclasses import replace

import numpy as np
import pytest

from panochange import Camera
from panochange.geometry.pose import Pose
from panochange.training.synthesis import displace_camera, insert_objects
from panochange.training.views import LabeledView, find_hidden_pixels, resample_view

SHAPE = (256, 512)


@pytest.fixture
def view():
    rays = Camera().compute_rays(SHAPE)
    return LabeledView.from_image(np.uint8(127 + 120 * rays), np.ones(SHAPE, bool), Camera())


def test_a_displaced_view_reprojects_onto_the_original(view):
    first, second = displace_camera(view, view, np.random.default_rng(3))
    assert np.linalg.norm(first.pose.position - second.pose.position) > 1
    assert np.abs(second.rgb - view.rgb.astype(int)).mean() > 5
    assert np.abs(resample_view(second, first).rgb - view.rgb.astype(int)).mean() < 1.5


def test_inserted_objects_are_labeled_only_where_they_are_drawn(view):
    rng, black = np.random.default_rng(0), np.tile(np.uint8([0, 0, 0, 255]), (8, 8, 1))
    views = insert_objects(displace_camera(view, view, rng), lambda: black, rng)
    assert any(inserted.changed.any() for inserted in views)
    for inserted in views:
        is_drawn = inserted.rgb.max(2) < 3
        assert is_drawn[inserted.changed].all()
        assert (is_drawn & ~inserted.changed).any(), "static objects are drawn, and are no change"


def test_a_surface_is_hidden_behind_a_static_object_but_not_behind_a_changed_one(view):
    first = replace(view, range_m=np.full(SHAPE, 20, np.float32))
    occluder = np.zeros(SHAPE, bool)
    occluder[100:150, 200:300] = True
    second = replace(
        first,
        range_m=np.where(occluder, np.float32(3), first.range_m),
        pose=Pose.from_angles(first.pose.position),
    )
    hidden = find_hidden_pixels(first, second)
    assert hidden[105:145, 205:295].all()
    assert not hidden[~occluder].any()
    assert not find_hidden_pixels(first, replace(second, changed=occluder)).any()
