"""The protocol of the point methods, which `registry.py` lists."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from .residuals import PreparedScan

DEFAULT_THRESHOLD_M = 0.1

# Replaces each of (N,) values with the mean over the object that its point belongs to.
Averager = Callable[[np.ndarray], np.ndarray]


class PointMethod(Protocol):
    """Distinguishes a change from an occlusion, for points that only one date has."""

    def __call__(
        self, scan: PreparedScan, points: np.ndarray, threshold_m: float, average: Averager
    ) -> np.ndarray:
        """Return an (N,) mask: True where `scan` would have recorded a surface at the point.

        Args:
            scan: The scan that lacks the points.
            points: (N, 3) float32 positions relative to the scan's origin.
            threshold_m: The smallest distance that counts as a change.
            average: Pools per-point votes over each object.
        """
        ...
