"""Positions from viewing rays."""

import numpy as np


def compute_ray_depths(rays0: np.ndarray, rays1: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Return the (2, ...) distances along two rays at which they are closest to each other.

    A distance is negative behind its camera, and very large for nearly parallel rays.

    Args:
        rays0: (..., D) unit vectors from the first camera, in two or three dimensions.
        rays1: (..., D) unit vectors from the second camera, in the same axes.
        baseline: (..., D) the second camera's position minus the first's.
    """
    cosine = np.vecdot(rays0, rays1)
    along0, along1 = np.vecdot(rays0, baseline), np.vecdot(rays1, baseline)
    numerators = np.array([along0 - cosine * along1, cosine * along0 - along1])
    return numerators / np.maximum(1 - cosine**2, 1e-12)


def triangulate_rays(
    origins: np.ndarray,
    rays: np.ndarray,
    lateral_sigmas_m: np.ndarray,
    ranges_m: np.ndarray,
    range_sigmas_m: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (D,) weighted least-squares position of a point, and its (D, D) covariance.

    Args:
        origins: (N, D) camera positions.
        rays: (N, D) unit vectors toward the point.
        lateral_sigmas_m: (N,) each ray's standard deviation across it, at the point.
        ranges_m: (N,) an estimate of the distance along each ray, as from the ground plane. It
            determines the position where there is one ray, or the rays are parallel.
        range_sigmas_m: (N,) the standard deviations of `ranges_m`.
    """
    along = rays[:, :, None] * rays[:, None, :]
    across = np.eye(rays.shape[1]) - along
    information = (
        across / lateral_sigmas_m[:, None, None] ** 2 + along / range_sigmas_m[:, None, None] ** 2
    )
    covariance = np.linalg.inv(information.sum(axis=0))
    points = origins + rays * ranges_m[:, None]
    return covariance @ np.matvec(information, points).sum(axis=0), covariance
