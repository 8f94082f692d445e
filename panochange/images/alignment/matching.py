"""Mutual nearest-neighbor matching of cells, and voting for the yaw between two panoramas."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from ...geometry.camera import Camera, wrap_angle_deg
from ...geometry.raster import get_pixel_centers
from .warping import get_row_elevations

EGO_VEHICLE_TOP_DEG = -14.0  # below this elevation a panorama may show the capture vehicle
_DISTINCTIVE_BAND_DEG = (-30.0, 24.0)  # sky and road outside it do not identify a location
_MAX_PARALLAX = 0.07  # share of the width by which a match may deviate from the voted yaw
_MIN_SIMILARITY = 0.3


@dataclass(frozen=True, eq=False)
class Matches:
    """Cells that are each other's nearest neighbor.

    Attributes:
        points0: (N, 2) positions (x, y) in t0, normalized to [0, 1].
        points1: The same in t1.
        similarities: (N,) cosines.
    """

    points0: np.ndarray
    points1: np.ndarray
    similarities: np.ndarray

    def select(self, mask: np.ndarray) -> Matches:
        """Return the matches where the bool (N,) `mask` is set."""
        return Matches(self.points0[mask], self.points1[mask], self.similarities[mask])


@dataclass(frozen=True, eq=False)
class MatchingResult:
    """The matches of two images and, for panoramas, the voted yaw.

    Attributes:
        matches: All mutual matches, except those on the capture vehicle.
        rotation_matches: Those that are consistent with the voted yaw.
        yaw_deg: The rotation of t1 to the right of t0.
        yaw_support: A score that is higher the more likely both images show one location.
    """

    matches: Matches
    rotation_matches: Matches
    yaw_deg: float = 0.0
    yaw_support: float = 0.0


def match_cells(
    descriptors0: torch.Tensor,
    descriptors1: torch.Tensor,
    camera: Camera,
    yaw_deg: float | None = None,
) -> MatchingResult:
    """Match the cells of two images.

    Args:
        descriptors0: (rows, cols, channels) unit vectors of t0.
        descriptors1: The same of t1.
        camera: The camera of both.
        yaw_deg: A known yaw, which replaces the vote.
    """
    rows, cols, _ = descriptors0.shape
    correlation = descriptors0.flatten(0, 1) @ descriptors1.flatten(0, 1).T
    correlation = correlation.view(rows, cols, rows, cols).cpu()
    if not camera.wraps:
        matches = _find_mutual_matches(correlation.numpy())
        return MatchingResult(matches, matches)
    valid0, valid1 = (d.any(2).cpu().float().mean(1) for d in (descriptors0, descriptors1))
    shift, support, row_count = _vote_for_yaw(
        correlation, valid0 * valid1, get_row_elevations(camera, rows)
    )
    yaw_deg = wrap_angle_deg(360 * shift / cols if yaw_deg is None else yaw_deg)
    correlation[row_count:], correlation[:, :, row_count:] = 0, 0
    matches = _find_mutual_matches(correlation.numpy())
    dx, dy = (matches.points0 - matches.points1).T
    is_consistent = np.abs((dx - yaw_deg / 360 + 0.5) % 1 - 0.5) < _MAX_PARALLAX
    is_consistent &= np.abs(dy) * rows / cols < _MAX_PARALLAX / 2
    return MatchingResult(matches, matches.select(is_consistent), yaw_deg, support)


def _vote_for_yaw(
    correlation: torch.Tensor, row_validity: torch.Tensor, elevations_deg: np.ndarray
) -> tuple[int, float, int]:
    """Return the shift in columns, its support, and the row count above the capture vehicle."""
    rows, cols = correlation.shape[:2]
    row, col = torch.arange(rows), torch.arange(cols)
    by_row = torch.stack([correlation[row, :, (row + dy).clamp(0, rows - 1)] for dy in (0, -1, 1)])
    cosines = by_row[:, :, col, (col - col[:, None]) % cols]  # row offset, row, shift, t0 column
    # The fourth power lets a few well-matched patches dominate, so that ruins can be aligned.
    patches = _stack_neighbors(cosines, 3).sum(0).transpose(1, 2) / 3
    patches = functional.avg_pool2d(patches, (3, 1), 1, (1, 0), count_include_pad=False).amax(0)
    agreement = _stack_neighbors(patches, 0).amax(0).relu().square().square().mean(2)  # shift, row
    votes = (10 * cosines[0]).softmax(1).mean(2).T * cols - 1
    votes = (_stack_neighbors(votes, 0).sum(0) + votes) / 4

    upper_row_count = max(2, int((elevations_deg > EGO_VEHICLE_TOP_DEG).sum()))
    lower_agreement = agreement[:, upper_row_count:].mean(1).nan_to_num()
    upper_agreement = agreement[lower_agreement.argmax(), :upper_row_count].mean()
    has_ego_vehicle = float(lower_agreement.max()) > max(0.02, 4 * float(upper_agreement))
    row_count = upper_row_count if has_ego_vehicle else rows

    def compute_support(row_mask: torch.Tensor, vote_weight: float) -> torch.Tensor:
        mean_agreement, mean_votes = (
            x @ row_mask / (row_validity @ row_mask).clamp(min=1) for x in (agreement, votes)
        )
        log_agreement = (1000 * mean_agreement).clamp(min=1e-6).log()
        return log_agreement + vote_weight * (1 + mean_votes.relu()).log()

    scene_rows = (row < row_count).float()
    band = scene_rows * torch.from_numpy(np.digitize(elevations_deg, _DISTINCTIVE_BAND_DEG) == 1)
    shift = int(compute_support(scene_rows, 3).argmax())
    return shift, float(compute_support(band if band.any() else scene_rows, 8).max()), row_count


def _stack_neighbors(values: torch.Tensor, axis: int) -> torch.Tensor:
    """Stack each value with its two circular neighbors along `axis`."""
    return torch.stack([values.roll(step, axis) for step in (-1, 0, 1)])


def _find_mutual_matches(correlation: np.ndarray) -> Matches:
    rows, cols = correlation.shape[:2]
    cosines = correlation.reshape(rows * cols, -1)
    nearest = cosines.argmax(1)
    similarities = cosines[np.arange(len(nearest)), nearest]
    is_mutual = similarities == cosines.max(0)[nearest]
    indices0 = np.flatnonzero(is_mutual & (similarities > _MIN_SIMILARITY))
    indices1 = nearest[indices0]
    centers = get_pixel_centers((rows, cols)).reshape(-1, 2).astype(float)
    # Averaging the offsets of both directions keeps the result symmetric in the two images.
    offsets = _estimate_subcell_offsets(correlation, indices0, indices1)
    offsets -= _estimate_subcell_offsets(correlation.transpose(2, 3, 0, 1), indices1, indices0)
    points1 = centers[indices1] + offsets / (2 * cols, 2 * rows)
    return Matches(centers[indices0], points1, similarities[indices0])


def _estimate_subcell_offsets(
    correlation: np.ndarray, source_indices: np.ndarray, target_indices: np.ndarray
) -> np.ndarray:
    """Return the (N, 2) offsets, in cells, of the correlation peaks from the target cells."""
    rows, cols = correlation.shape[:2]
    (y0, x0), (y, x) = divmod(source_indices, cols), divmod(target_indices, cols)
    steps = np.c_[-1:2]
    dx = _find_parabola_peak(*correlation[y0, x0, y, (x + steps) % cols])
    dy = _find_parabola_peak(*correlation[y0, x0, (y + steps).clip(0, rows - 1), x])
    return np.stack([dx, dy * (y > 0) * (y < rows - 1)], axis=-1)


def _find_parabola_peak(left: np.ndarray, center: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the peak position of the parabola through samples at -1, 0 and 1."""
    return (right - left) / (2 * np.maximum(2 * center - left - right, 1e-6))
