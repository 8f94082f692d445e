"""Procedural meshes and street furniture."""

import numpy as np
import pytest

from panochange.labels import SHREC_LABELS
from panochange.simulation.assets.furniture import FURNITURE_TYPES, sample_furniture
from panochange.simulation.assets.meshes import build_box, get_triangles, transform_model


@pytest.mark.parametrize("label", SHREC_LABELS)
def test_furniture_differs_according_to_its_label(label):
    rng, sampled_types = np.random.default_rng(0), set()
    for _ in range(60):
        furniture_type, (before, after) = sample_furniture(rng, label)
        sampled_types.add(furniture_type)
        assert (bool(before), bool(after)) == (label != "added", label != "removed")
        if before and after:
            is_same_shape = np.array_equal(get_triangles(before), get_triangles(after))
            assert is_same_shape == (label != "change")
        if label in ("nochange", "color_change"):
            is_same_color = all(
                np.array_equal(a.texture.texels, b.texture.texels)
                for a, b in zip(before, after, strict=True)
            )
            assert is_same_color == (label == "nochange")
    assert 10 <= len(sampled_types) <= len(FURNITURE_TYPES)


def test_transform_model_scales_then_rotates_then_translates():
    box = build_box((1, 1, 1), (0, 2, 0), (0, 0, 0))
    points = get_triangles(transform_model(box, (10, 0, 0), (90,), (1, 2, 3))).reshape(-1, 3)
    assert points.min(axis=0) == pytest.approx((13, -0.5, 0), abs=1e-5)
    assert points.max(axis=0) == pytest.approx((15, 0.5, 3), abs=1e-5)
