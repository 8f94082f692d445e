"""The aligned image pair that every image method receives."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np

from ..geometry.camera import Camera
from ..results.alignment import Alignment
from .alignment.warping import is_identity, warp_image, warp_valid_mask
from .cropping import ImageBand

if TYPE_CHECKING:
    from .alignment.relative_pose import RelativePose
    from .features.encoder import Encoding


@dataclass(frozen=True, eq=False)
class AlignedPair:
    """Two image bands, with t1 warped onto t0.

    Attributes:
        rgb0: uint8 (h, w, 3) of t0.
        warped_rgb1: The same of t1, in t0's frame.
        valid: bool (h, w), where both have valid pixels.
        camera: The camera of the band.
        alignment: The transform that was applied to t1.
        encodings: The features of t0 and t1, each in its own frame; empty if none are needed.
        pose: The relative pose of the two cameras, if the method estimates it.
    """

    rgb0: np.ndarray
    warped_rgb1: np.ndarray
    valid: np.ndarray
    camera: Camera
    alignment: Alignment
    encodings: tuple[Encoding, ...] = ()
    pose: RelativePose | None = None

    def compute_class_probabilities(self, width: int) -> list[np.ndarray]:
        """Return the (h, `width`, len(CLASSES)) class probabilities of t0 and t1 in t0's frame."""
        size = width, max(1, round(width * self.valid.shape[0] / self.valid.shape[1]))
        classes0, classes1 = (cv2.resize(encoding.classes, size) for encoding in self.encodings)
        return [classes0, warp_image(classes1, self.alignment, self.camera)]


def build_aligned_pair(
    band0: ImageBand, band1: ImageBand, alignment: Alignment, encodings: tuple[Encoding, ...] = ()
) -> AlignedPair:
    """Warp `band1` onto `band0` by `alignment`, and attach their `encodings`."""
    rgb1, valid1 = band1.rgb, band1.valid
    if not is_identity(alignment):
        rgb1 = warp_image(rgb1, alignment, band0.camera)
        valid1 = warp_valid_mask(valid1, alignment, band0.camera)
    return AlignedPair(band0.rgb, rgb1, band0.valid & valid1, band0.camera, alignment, encodings)
