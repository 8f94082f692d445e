"""Alignment by one rotation or homography, for methods without their own correspondence search."""

from dataclasses import replace

import cv2
import numpy as np

from ..errors import PanochangeError
from ..geometry.camera import Camera, wrap_angle_deg
from ..results.alignment import Alignment
from .alignment.ego_vehicle import mask_ego_vehicle
from .alignment.estimation import estimate_alignment
from .alignment.warping import transform_points
from .features.encoder import Encoding
from .pair import AlignedPair, build_aligned_pair

# An estimate that differs from the given yaw by more is wrong, and so are its pitch and roll.
_MAX_YAW_ERROR_DEG = 10.0


def register_encodings(
    encoding0: Encoding, encoding1: Encoding, *, align: bool, yaw_deg: float | None
) -> AlignedPair:
    """Implement `ImageMethod.build_pair` with a global warp, and mask the capture vehicle."""
    alignment = estimate_alignment(encoding0, encoding1)
    if yaw_deg is not None:
        alignment = apply_known_yaw(alignment, encoding0.band.camera, yaw_deg)
    encodings = mask_ego_vehicle(encoding0, encoding1, alignment.yaw_deg)
    if not align:
        alignment = Alignment(confidence=alignment.confidence, matched=alignment.matched)
    return build_aligned_pair(encodings[0].band, encodings[1].band, alignment, encodings)


def apply_known_yaw(estimate: Alignment, camera: Camera, yaw_deg: float) -> Alignment:
    """Return `estimate` with the user's yaw.

    A panorama takes the yaw exactly. Any other camera keeps an estimated homography that agrees
    with the yaw, since its field of view may be a guess.

    Args:
        estimate: The alignment estimated from the images.
        camera: The camera of the compared band.
        yaw_deg: The rotation of t1's camera to the right of t0's.

    Raises:
        PanochangeError: If the two fields of view do not overlap at that yaw.
    """
    yaw_deg = wrap_angle_deg(yaw_deg)
    agrees = abs(wrap_angle_deg(estimate.yaw_deg - yaw_deg)) <= _MAX_YAW_ERROR_DEG
    rotation = Alignment(yaw_deg, confidence=estimate.confidence, matched=estimate.matched)
    if camera.wraps:
        return replace(estimate, yaw_deg=yaw_deg) if agrees else rotation
    if agrees and estimate.homography:
        return estimate
    if abs(yaw_deg) >= min(camera.span_deg, 85 if camera.projection == "perspective" else 180):
        raise PanochangeError(
            f"`heading_deg` is {yaw_deg:g}, at which images of {camera.span_deg:.0f} degrees "
            "overlap too little to compare; check it, or set `camera`"
        )
    # A rotation of a pinhole camera, or a yaw of an open strip, is exactly a homography.
    corners = 0.5 + np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 1000
    matrix, _ = cv2.findHomography(corners, transform_points(rotation, camera, corners))
    return replace(rotation, homography=tuple(matrix.ravel().round(6).tolist()))
