"""Ray casting, and the simulated camera's ground truth."""

import numpy as np
import pytest

from panochange.geometry.camera import Camera
from panochange.geometry.pose import Pose, build_rotation_matrix
from panochange.simulation.assets.meshes import build_box, build_quad
from panochange.simulation.sensors.camera import (
    SKY_RANGE_M,
    render_change_mask,
    render_panorama,
    render_sky,
)
from panochange.simulation.sensors.lighting import Lighting
from panochange.simulation.sensors.ray_casting import RayCaster
from panochange.simulation.street import SceneObject

CAMERA_POSITION = (0, 0, 2.4)


def build_board(bearing_deg, distance_m, side_m):
    """Return a square that faces the camera, centered at its height."""
    rotation = build_rotation_matrix(bearing_deg)
    origin = rotation @ (-side_m / 2, distance_m, CAMERA_POSITION[2] - side_m / 2)
    return build_quad(origin, rotation @ (side_m, 0, 0), (0, 0, side_m), (200, 0, 0))


def render_earlier_date(objects, pose):
    rng = np.random.default_rng(0)
    lighting = Lighting.sample(rng)
    return render_panorama(objects, 0, 0, pose, lighting, render_sky(rng, lighting), 256)


def test_cast_rays_returns_range_normal_and_color():
    wall = build_quad((-9, 4, -9), (18, 0, 0), (0, 0, 18), (10, 20, 30))
    directions = np.float32([(0, 1, 0), (0, -1, 0), (0.6, 0.8, 0)])
    hits = RayCaster([[], wall]).cast_rays(np.zeros_like(directions), directions)
    assert (hits.ray_index.tolist(), hits.model_index.tolist()) == ([0, 2], [1, 1])
    assert hits.range_m == pytest.approx([4, 5])
    assert hits.normals == pytest.approx(np.array([(0, -1, 0)] * 2), abs=1e-6)
    assert hits.texels[:, :3].tolist() == [[10, 20, 30]] * 2


@pytest.mark.parametrize("heading_deg", [0, 90, 180, -100])
def test_change_mask_has_removed_and_added_objects_but_no_occluded_ones(heading_deg):
    occluder, ground = build_board(180, 6, 4), build_box((99, 99, 0.1), (0, 0, -0.1), (90, 90, 90))
    objects = [
        SceneObject((build_board(0, 8, 2), []), changed=True),
        SceneObject(([], build_board(90, 8, 2)), changed=True),
        SceneObject(([], build_board(180, 8, 2)), changed=True),
        SceneObject((occluder + ground,) * 2),
    ]
    pose = Pose.from_angles(CAMERA_POSITION, heading_deg)
    panorama = render_earlier_date(objects, pose)
    x, y, z = np.moveaxis(pose.rotate_to_world(Camera().compute_rays(panorama.rgb.shape)), 2, 0)
    is_removed, is_added = np.maximum(abs(x), abs(z)) < y / 8, np.maximum(abs(y), abs(z)) < x / 8
    assert is_removed.sum() == is_added.sum() == 100
    assert (render_change_mask(objects, 0, pose, panorama) == is_removed | is_added).all()
    assert ((panorama.object_index == 0) == is_removed).all()
    assert panorama.range_m[is_removed] == pytest.approx(8 / y[is_removed], rel=1e-4)
    assert (panorama.range_m[0] == SKY_RANGE_M).all()


def test_render_panorama_rejects_a_tilted_pose():
    with pytest.raises(ValueError, match="pose must have no pitch or roll"):
        render_earlier_date([], Pose.from_angles(CAMERA_POSITION, pitch_deg=1))
