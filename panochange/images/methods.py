"""The protocol that image methods implement, and their prediction. Imports no heavy library."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import numpy as np

    from ..geometry.camera import Camera, Shape
    from .features.encoder import Encoder, Encoding
    from .pair import AlignedPair


@dataclass(frozen=True, eq=False)
class ImagePrediction:
    """The output of an image method. Every map covers the pair's band, at any resolution.

    Attributes:
        score: (h, w) float32 change score in t0's frame.
        stages: Intermediate maps by title, for `Detector.with_stages`, which appends `score`.
        date_scores: (2, h, w) float32 probability that each date's pixel shows something that the
            other date lacks. Date 1 is in the frame of `AlignedPair.warped_rgb1`.
        covisibility: (h, w) bool in t0's frame; False where only t0's camera sees the surface.
        t1_to_t0: (h, w, 2) float32 (x, y) displacement in image fractions, indexed like
            `date_scores[1]`: an object at p in `warped_rgb1` is at p + t1_to_t0[p] in `score`.
    """

    score: np.ndarray
    stages: dict[str, np.ndarray]
    date_scores: np.ndarray | None = None
    covisibility: np.ndarray | None = None
    t1_to_t0: np.ndarray | None = None


class ImageMethod(Protocol):
    """A built-in image method, constructed from `Settings`.

    Attributes:
        encoder: Computes the features that the method aligns and compares.
        threshold: The default score threshold.
        trained_on: The fingerprints of the labeled pairs in its training set.
    """

    encoder: Encoder
    threshold: float
    trained_on: tuple[str, ...]

    def get_compared_band(self, camera: Camera) -> Camera:
        """Return the part of `camera`'s field of view that the method compares."""

    def get_default_width(self, camera: Camera, shape: Shape) -> int:
        """Return the encoder's input width in pixels for a band of `camera` and `shape`."""

    def build_pair(
        self, encoding0: Encoding, encoding1: Encoding, *, align: bool, yaw_deg: float | None
    ) -> AlignedPair:
        """Estimate the relative pose of two dates, and warp t1 onto t0.

        Args:
            encoding0: The earlier date.
            encoding1: The later date, with the same camera and shape.
            align: Whether to apply the pose. If False, only the match confidence is reported.
            yaw_deg: The known rotation of t1's camera to the right of t0's, or None.
        """

    def predict(self, pair: AlignedPair) -> ImagePrediction:
        """Return the change scores of a pair that `build_pair` returned."""
