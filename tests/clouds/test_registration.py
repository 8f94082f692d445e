from dataclasses import replace

import numpy as np
import pytest

from panochange import read_cloud
from panochange.clouds.comparison import CloudPair
from panochange.clouds.registration import OffsetError, RegistrationLimits, register_cloud_pair
from panochange.geometry.pose import build_rotation_matrix

from ..helpers.scans import YARD, Box, build_street, sample_boxes, translate_cloud

RIGID_ONLY = RegistrationLimits(max_drift_m=0)


def sample_street(seed, length_m=40, extra_boxes=()):
    return sample_boxes([*build_street(length_m), *extra_boxes], seed, per_m2=40)


def compute_smooth_drift(xyz):
    phases = xyz[:, :1] / np.array([25, 18, 14]) + (0, 1, 2)
    return 0.17 * np.sin(phases)


def compute_stepped_drift(xyz):
    shifts = np.array([[0.1, -0.2, 0.2], [-0.1, 0.15, -0.2], [0, 0, 0], [0.15, 0.2, 0.15]])
    return shifts[((xyz[:, 0] + 50) // 25).clip(0, 3).astype(int)]


@pytest.mark.parametrize("offset_m", [(0.5, 0, 0), (0, -0.5, 0), (0, 0, 40), (9, -7, -43)])
def test_large_offset_raises_error_with_usable_estimate(offset_m):
    cloud0, cloud1 = sample_boxes(YARD), translate_cloud(sample_boxes(YARD, 1), offset_m)
    with pytest.raises(OffsetError, match="`offset_m`") as error_info:
        register_cloud_pair(cloud0, cloud1)
    np.testing.assert_allclose(error_info.value.offset_m, np.negative(offset_m), atol=0.02)
    registration = register_cloud_pair(cloud0, cloud1, offset_m=error_info.value.offset_m)
    assert registration.inlier_fraction > 0.95


@pytest.mark.parametrize("offset_m", [(0.5, 0, 0), (0.25, 0.43, 0), (12, 0, 0), (25, 0, 0)])
def test_offset_along_or_across_street_is_estimated(offset_m):
    cloud1 = translate_cloud(sample_street(1, 60), offset_m)
    limits = RegistrationLimits(max_offset_m=np.inf)
    registration = register_cloud_pair(sample_street(0, 60), cloud1, limits=limits)
    np.testing.assert_allclose(registration.offset_m, np.negative(offset_m), atol=0.03)


@pytest.mark.parametrize(
    "pattern", ["amsterdam-street/pass?.laz", "bike-parking/t?.ply", "classroom/t?.ply"]
)
def test_large_offset_between_real_scans_is_estimated(data_directory, pattern):
    cloud0, cloud1 = map(read_cloud, sorted((data_directory / "clouds").glob(pattern)))
    for offset_m in ((0.5, 0, 0), (0, 0, 40)):
        with pytest.raises(OffsetError) as error_info:
            register_cloud_pair(cloud0, translate_cloud(cloud1, offset_m))
        np.testing.assert_allclose(error_info.value.offset_m, np.negative(offset_m), atol=0.08)


def test_rigid_transform_needs_no_drift_field():
    expected = sample_street(1)
    moved = replace(expected, xyz=expected.xyz @ build_rotation_matrix(0.7).T + (0.1, -0.2, 0.05))
    registration = register_cloud_pair(sample_street(0), moved)
    assert registration.drift is None
    np.testing.assert_allclose(registration.apply(moved.xyz), expected.xyz, atol=0.01)


def test_smooth_drift_is_removed_and_invertible():
    expected = sample_street(1, 100)
    drifted = translate_cloud(expected, compute_smooth_drift(expected.xyz))
    registration = register_cloud_pair(sample_street(0, 100), drifted)
    registered = registration.apply(drifted.xyz)
    assert np.quantile(np.linalg.norm(registered - expected.xyz, axis=1), 0.9) < 0.05
    np.testing.assert_allclose(registration.apply_inverse(registered), drifted.xyz, atol=0.002)
    np.testing.assert_allclose(registration.apply(drifted.xyz[0]), registered[0])


@pytest.mark.parametrize("compute_drift", [compute_smooth_drift, compute_stepped_drift])
def test_drift_is_no_change_but_object_at_discontinuity_is(compute_drift):
    box = Box((-0.3, 6.4, 0), (0.3, 7, 0.9))
    cloud0, later = sample_street(0, 100), sample_street(1, 100, [box])
    drifted, is_box = translate_cloud(later, compute_drift(later.xyz)), box.contains(later.xyz)
    _, rigid_labels = CloudPair(cloud0, drifted, limits=RIGID_ONLY).label_points("c2c")
    assert rigid_labels.changed[~is_box].mean() > 0.03
    labels0, labels1 = CloudPair(cloud0, drifted).label_points("c2c")
    assert max(labels0.changed.mean(), labels1.changed[~is_box].mean()) < 0.005
    assert labels1.changed[is_box].mean() > 0.4
