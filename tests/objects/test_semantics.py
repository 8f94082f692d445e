"""Semantic classes of clusters, on constructed shapes and on a real mobile scan."""

import laspy
import numpy as np
import pytest

from panochange import read_cloud
from panochange.clouds.cloud import Cloud
from panochange.clouds.comparison import CloudPair
from panochange.labels import TRANSIENT_CLASSES
from panochange.objects.semantics import classify_clusters


def sample_box(size, rng, bottom_m=0.0, density=200):
    """Sample the sides and the top of a box that is centered on the Z axis."""
    faces = []
    for axis, level in ((0, 0), (0, 1), (1, 0), (1, 1), (2, 1)):
        face = rng.random((round(density * np.delete(size, axis).prod()), 3))
        face[:, axis] = level
        faces.append((face - (0.5, 0.5, 0)) * size + (0, 0, bottom_m))
    return np.concatenate(faces)


def sample_ellipsoid(radii, center_m, count, rng, is_filled=False):
    directions = rng.normal(size=(count, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    scale = rng.random((count, 1)) ** (1 / 3) if is_filled else 1
    return directions * scale * radii + (0, 0, center_m)


def sample_car(rng, count=5000):
    return sample_ellipsoid((2.2, 0.9, 0.65), 0.85, count, rng)


def sample_person(rng, count=800):
    body = sample_ellipsoid((0.17, 0.27, 0.75), 0.78, count, rng)
    return np.concatenate([body, sample_ellipsoid((0.1, 0.1, 0.12), 1.63, count // 10, rng)])


def smear_along_x(xyz, length_m, rng):
    return xyz + np.outer(rng.uniform(-0.5, 0.5, len(xyz)), (length_m, 0, 0))


def classify_points(context, *objects, trajectory=None):
    """Classify each (N, 3) array of `objects` as one cluster of a scan that also has `context`."""
    parts = [context, *objects]
    cloud = Cloud(np.concatenate(parts), scanner=trajectory)
    scan = CloudPair(cloud, cloud.subset(np.arange(0, len(cloud), 20)), align=False).scans[0]
    part_indices = np.repeat(range(len(parts)), list(map(len, parts)))[
        scan.voxel_cloud.source_indices
    ]
    return classify_clusters(
        scan, [np.flatnonzero(part_indices == i) for i in range(1, len(parts))]
    )


def sample_ground(rng):
    return rng.uniform((-8, -4, 0), (8, 4, 0.01), (25_000, 3))


SHAPES = {
    "crate": ("furniture", lambda rng: sample_box((0.5, 0.5, 0.5), rng)),
    "sparse cabinet": ("furniture", lambda rng: sample_box((1.6, 0.8, 1.5), rng, density=50)),
    "person-sized post": ("furniture", lambda rng: sample_box((0.4, 0.3, 1.75), rng)),
    "car-sized container": ("furniture", lambda rng: sample_box((4.5, 1.9, 1.8), rng)),
    "kiosk": ("building", lambda rng: sample_box((3, 2.5, 2.8), rng)),
    "shrub": ("vegetation", lambda rng: sample_ellipsoid((0.8, 0.8, 0.5), 0.5, 6000, rng, True)),
    "road marking": ("ground", lambda rng: rng.uniform((0, 0, 0.03), (2, 1, 0.04), (500, 3))),
    "car": ("vehicle", sample_car),
    "van": ("vehicle", lambda rng: sample_box((5.5, 2, 2.1), rng, bottom_m=0.35)),
    "car trail": ("vehicle", lambda rng: smear_along_x(sample_car(rng), 8, rng)),
    "person": ("person", sample_person),
    "person trail": ("person", lambda rng: smear_along_x(sample_person(rng, 2000), 6, rng)),
}


@pytest.mark.parametrize("name", SHAPES)
def test_class_of_a_whole_object(name):
    expected, sample_shape = SHAPES[name]
    rng = np.random.default_rng(0)
    assert classify_points(sample_ground(rng), sample_shape(rng)) == [expected]


@pytest.mark.parametrize("name", ["car", "car trail", "person trail", "shrub", "kiosk"])
def test_fragment_takes_the_class_of_its_object(name):
    expected, sample_shape = SHAPES[name]
    rng = np.random.default_rng(0)
    xyz = sample_shape(rng)
    is_fragment = np.linalg.norm(xyz - xyz[abs(xyz[:, 2] - 0.9).argmin()], axis=1) < 0.5
    context = np.concatenate([sample_ground(rng), xyz[~is_fragment]])
    assert classify_points(context, xyz[is_fragment]) == [expected]


@pytest.mark.parametrize(("gap_m", "is_vehicle"), [(0.6, True), (2.0, False)])
def test_loose_fragment_belongs_to_an_adjacent_vehicle(gap_m, is_vehicle):
    rng = np.random.default_rng(0)
    fragment = sample_ellipsoid((0.3, 0.3, 0.3), 0.7, 600, rng, True) + np.array(
        [2.5 + gap_m, 0, 0]
    )
    _, name = classify_points(sample_ground(rng), sample_car(rng), fragment)
    assert (name == "vehicle") == is_vehicle


def test_box_inside_a_trail_is_static():
    rng = np.random.default_rng(0)
    context = np.concatenate([sample_ground(rng), smear_along_x(sample_car(rng), 8, rng)])
    assert classify_points(context, sample_box((0.8, 0.8, 1), rng)) == ["furniture"]


def test_sparse_points_on_the_driven_path_are_a_vehicle_but_a_solid_box_is_not():
    rng = np.random.default_rng(0)
    objects = rng.uniform((4, -0.2, 0.3), (4.1, 0.2, 1), (15, 3)), sample_box((0.8, 0.8, 1.2), rng)
    trajectory = np.array([(x, 0, 2.0) for x in range(-8, 9, 4)])
    ground = sample_ground(rng)
    assert classify_points(ground, *objects, trajectory=trajectory) == ["vehicle", "furniture"]
    assert classify_points(ground, *objects)[0] not in TRANSIENT_CLASSES


def test_real_moving_cars_are_transient_and_inserted_boxes_are_not(data_directory):
    path, rng = data_directory / "pandaset/odd.laz", np.random.default_rng(0)
    cloud, class_ids = read_cloud(path), np.array(laspy.read(path).user_data)
    is_near = np.linalg.norm(cloud.xyz - cloud.scanner[14], axis=1) < 12
    xyz, class_ids = cloud.xyz[is_near], class_ids[is_near]
    is_car = class_ids == 13
    cells = np.unique(np.floor(xyz[is_car, :2] / 3), axis=0, return_inverse=True)[1]
    fragments = [xyz[is_car][cells == i] for i in np.flatnonzero(np.bincount(cells) > 50)]
    classes = classify_points(xyz[~is_car], *fragments)
    assert np.isin(classes, TRANSIENT_CLASSES).mean() >= 0.8

    bases = rng.permutation(xyz[class_ids == 7])[:10]
    boxes = [base + sample_box(rng.uniform(0.5, 1.5, 3), rng) for base in bases]
    assert np.isin(classify_points(xyz, *boxes), TRANSIENT_CLASSES).mean() <= 0.1
