import numpy as np
import pytest

from panochange.clouds.voxel_cloud import VoxelCloud, fit_planes


@pytest.mark.parametrize("extent_m", [5, 1500], ids=["packed keys", "wide keys"])
def test_voxels_match_numpy_unique(extent_m):
    xyz = np.random.default_rng(0).uniform(-1, 1, (20_000, 3)) * (
        100 * extent_m,
        100 * extent_m,
        extent_m,
    )
    xyz = np.vstack([xyz, xyz[::3]])
    voxels = VoxelCloud(xyz, np.zeros(3), 0.125)
    _, first, inverse = np.unique(np.floor(xyz * 8), True, True, axis=0)
    np.testing.assert_array_equal(voxels.source_indices, first)
    np.testing.assert_array_equal(voxels.voxel_indices, inverse)


def test_planes_match_eigh_and_degenerate_patches_have_unit_normals():
    rng = np.random.default_rng(0)
    rotations = np.linalg.qr(rng.normal(size=(200, 3, 3)))[0]
    patches = (rng.normal(size=(200, 12, 3)) * (1, 0.3, 0.01) @ rotations).astype(np.float32)
    patches[0], patches[1] = 1, np.outer(np.arange(12), (0, 0, 1))
    eigenvalues, normals = fit_planes(patches)
    offsets = patches - patches.mean(axis=1, keepdims=True)
    expected = np.linalg.eigh(offsets.mT @ offsets)
    np.testing.assert_allclose(eigenvalues.T, expected.eigenvalues, atol=1e-4)
    cosines = np.einsum("ni,ni->n", normals, expected.eigenvectors[:, :, 0])
    np.testing.assert_allclose(abs(cosines[2:]), 1, atol=1e-4)
    np.testing.assert_allclose(np.linalg.norm(normals, axis=1), 1, atol=1e-6)
