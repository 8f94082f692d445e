"""The comparison of two range images from one pose."""

import cv2
import numpy as np

from ...labels import DepthChange


def is_nearer(
    range_m: np.ndarray,
    other_range_m: np.ndarray,
    tolerance_m: float = 0.1,
    relative_tolerance: float = 0.02,
) -> np.ndarray:
    """Return where a surface lies in front of another one by more than the tolerance.

    Any surface is nearer than an empty pixel, whose range is inf.

    Args:
        range_m: Ranges of any shape.
        other_range_m: Ranges along the same rays.
        tolerance_m: The constant part of the tolerance, for noise and registration error.
        relative_tolerance: The part that is proportional to `range_m`, for slanted surfaces.
    """
    return range_m * (1 + relative_tolerance) + tolerance_m < other_range_m


def compare_ranges(
    range0_m: np.ndarray,
    range1_m: np.ndarray,
    tolerance_m: float = 0.1,
    relative_tolerance: float = 0.02,
    mark_edges: bool = False,
) -> np.ndarray:
    """Return the (H, W) uint8 `DepthChange` of each pixel.

    Args:
        range0_m: (H, W) float32 ranges of the earlier epoch.
        range1_m: (H, W) float32 ranges of the later epoch.
        tolerance_m: As in `is_nearer`.
        relative_tolerance: As in `is_nearer`.
        mark_edges: Whether a difference is DEPTH_EDGE if the other epoch has the nearer surface in
            an adjacent pixel.
    """
    tolerances = tolerance_m, relative_tolerance
    change = np.full(range0_m.shape, DepthChange.UNCHANGED, np.uint8)
    for near_m, far_m, label in (
        (range0_m, range1_m, DepthChange.REMOVED),
        (range1_m, range0_m, DepthChange.ADDED),
    ):
        if mark_edges:
            change[is_nearer(near_m, far_m, *tolerances)] = DepthChange.DEPTH_EDGE
            far_m = cv2.erode(far_m, np.ones((3, 3), np.uint8))
        change[is_nearer(near_m, far_m, *tolerances)] = label
    return change
