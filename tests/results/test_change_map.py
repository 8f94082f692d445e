"""Connected regions, and results in memory and on disk."""

import json
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest

from panochange import Camera, ChangeMap, PanochangeError
from panochange.geometry.raster import ScaledMap
from panochange.results.alignment import Alignment
from panochange.results.regions import find_regions

FORMAT_1_RESULT = Path(__file__).parents[1] / "data/format_v1/result"


@pytest.fixture
def mask():
    """One region across the seam, and a small one."""
    mask = np.zeros((90, 180), bool)
    mask[40:50, :5] = mask[40:50, -15:] = mask[10:12, 134:136] = True
    return mask


@pytest.fixture
def change(mask):
    score = np.random.default_rng(0).random(mask.shape, np.float32)
    rgb, camera = np.full((90, 180, 3), 128, np.uint8), Camera(center_deg=10)
    large, small = find_regions(mask, score, 0.5, camera)
    regions = replace(large, outline_t1=(((1, 2), (3, 4)),), bearing_t1_deg=5.0), small
    alignment = Alignment(12.5, homography=(1.0,) * 9, translation=(0, 1, 0), inlier_count=7)
    arguments = score, mask, score > 0.1, 0.5, camera, alignment, regions, "é", rgb, rgb
    return ChangeMap(*arguments, t1_camera=Camera.from_perspective((3, 4)), t1_shape=(30, 40))


def test_a_component_across_the_seam_is_one_region(mask):
    large, small = find_regions(mask, mask * np.float32(1), 0.5, Camera())
    assert (large.area_px, large.bearing_deg, large.width_deg) == (200, 170, 40)
    assert (small.bearing_deg, small.elevation_deg, small.height_deg) == (90, 68, 4)
    assert len(find_regions(mask, mask * np.float32(1), 0.5, Camera(wraps=False))) == 3


def test_a_saved_result_loads_unchanged(change, tmp_path):
    change.save(tmp_path / "ré")
    loaded = ChangeMap.load(tmp_path / "ré")
    for field in fields(ChangeMap):
        np.testing.assert_equal(getattr(loaded, field.name), getattr(change, field.name))
    assert loaded._repr_png_().startswith(b"\x89PNG")


def test_a_format_1_result_loads_and_keeps_every_key():
    change = ChangeMap.load(FORMAT_1_RESULT)
    assert (change.shape, change.mask.sum(), change.valid.all()) == ((28, 128), 662, True)
    assert change.score.sum() == pytest.approx(672.953)
    assert change.camera == Camera("equirectangular", True, 39.375, -39.375)
    assert change.alignment == Alignment(yaw_deg=-38.51)
    region = change.regions[0]
    assert (region.kind, region.class_name, region.area_px) == ("removed", "building", 370)

    def select_stored_keys(value, stored):
        if isinstance(stored, dict):
            return {key: select_stored_keys(value[key], stored[key]) for key in stored}
        if isinstance(stored, list):
            return list(map(select_stored_keys, value, stored, strict=True))
        return value

    stored = json.loads((FORMAT_1_RESULT / "result.json").read_bytes())
    assert select_stored_keys(change.summary(), stored) == stored | {"format_version": 2}


def test_full_size_maps_are_built_only_when_they_are_read(change):
    def enlarge(shape):
        names = "score", "mask", "valid"
        return replace(change, **{name: ScaledMap(getattr(change, name), shape) for name in names})

    too_large_to_build = enlarge((9_000_000, 18_000_000))
    assert too_large_to_build.summary()["changed_share"] == change.changed_share
    assert (too_large_to_build.downscale(180).mask == change.mask).all()
    assert (enlarge((180, 360)).mask == change.mask.repeat(2, 0).repeat(2, 1)).all()


def test_the_warning_states_what_is_known(change):
    assert change.warning is None
    uniform = replace(change, alignment=Alignment(matched=False))
    texture = np.random.default_rng(0).integers(256, size=change.t0.shape, dtype=np.uint8)
    textured = replace(uniform, t0=texture, t1=texture)
    assert textured.warning == "no match: another place, or destroyed"
    assert "almost uniform" in uniform.warning
    assert "could be compared" in replace(textured, valid=np.zeros_like(change.valid)).warning


@pytest.mark.parametrize("name", ["result.json", "score.npz", "mask.png", "preview-t0.jpg"])
@pytest.mark.parametrize("size", [0, 40])
def test_a_truncated_result_is_rejected(change, tmp_path, name, size):
    change.save(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:size])
    with pytest.raises(PanochangeError, match="not a complete result"):
        ChangeMap.load(tmp_path)


def test_a_newer_format_is_rejected(change, tmp_path):
    change.save(tmp_path)
    (tmp_path / "result.json").write_text(json.dumps(change.summary() | {"format_version": 99}))
    with pytest.raises(PanochangeError, match="newer"):
        ChangeMap.load(tmp_path)


def test_a_result_is_replaced_only_with_overwrite_and_an_input_never(change, tmp_path):
    change.save(tmp_path)
    (tmp_path / "figure.png").touch()
    with pytest.raises(PanochangeError, match="`overwrite`"):
        change.save(tmp_path)
    with pytest.raises(PanochangeError, match="is an input"):
        change.save(tmp_path, overwrite=True, inputs=[tmp_path / "mask.png"])
    change.save(tmp_path, overwrite=True)
    assert not (tmp_path / "figure.png").exists()
