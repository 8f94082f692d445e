"""Inference of a photo's camera from its metadata, or else from its shape and content."""

import math
from typing import NamedTuple, cast
from xml.etree import ElementTree

import cv2
import numpy as np
from PIL import ExifTags, Image

from ..geometry.camera import Camera, Projection, Shape, wrap_angle_deg
from .padding import find_content_box

ASPECT_TOLERANCE = 0.03  # the relative difference that rounding in a resize can cause
_SPHERE_ASPECT_TOLERANCE = 0.01
_MIN_STRIP_ASPECT = 3  # wider images are panoramas even if their edges do not join
_GPANO_NAMESPACE = "{http://ns.google.com/photos/1.0/panorama/}"
_PROJECTIONS = ("equirectangular", "cylindrical")
_FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
_FOCAL_LENGTH_RANGE_MM = (10, 600)
_SEAM_TEST_SIZE = (512, 96)
# Measured on 290 real panoramas and 380 photos: the first suffices where the shape or the poles
# already indicate a panorama, and the second is above the score of every photo.
_MIN_SEAM_SCORE, _MIN_CONCLUSIVE_SEAM_SCORE = 1 / 3, 0.75
_MAX_SEAM_DIFFERENCE_RATIO, _SAME_COLORS_BONUS = 0.3, 0.25
_MAX_IDENTICAL_DIFFERENCE = 2.0  # of 255
_MAX_POLE_DEVIATION = 6.0  # of 255: a sphere's first and last rows each show a single point


class CameraMetadata(NamedTuple):
    """What a file states about its camera.

    Attributes:
        xmp: The XMP packet, which may hold GPano properties.
        focal_length_35mm: The EXIF 35 mm equivalent focal length.
    """

    xmp: bytes | None = None
    focal_length_35mm: float | None = None


def read_camera_metadata(image: Image.Image) -> CameraMetadata:
    """Return the camera metadata of an opened image."""
    xmp, exif = image.info.get("xmp"), image.getexif().get_ifd(ExifTags.IFD.Exif)
    focal_length, *stated_size = (
        value if isinstance(value := exif.get(ExifTags.Base[name]), int) else 0
        for name in ("FocalLengthIn35mmFilm", "ExifImageWidth", "ExifImageHeight")
    )
    is_cropped = all(stated_size) and not have_same_aspect(sorted(stated_size), sorted(image.size))
    is_plausible = _FOCAL_LENGTH_RANGE_MM[0] <= focal_length <= _FOCAL_LENGTH_RANGE_MM[1]
    return CameraMetadata(
        xmp.encode() if isinstance(xmp, str) else xmp,
        focal_length if is_plausible and not is_cropped else None,
    )


def have_same_aspect(shape0: Shape | list[int], shape1: Shape | list[int]) -> bool:
    """Return whether two (height, width) have one aspect ratio, within ASPECT_TOLERANCE."""
    return abs(shape0[1] * shape1[0] / (shape0[0] * shape1[1]) - 1) < ASPECT_TOLERANCE


def infer_camera(
    rgb: np.ndarray, metadata: CameraMetadata, choice: str | Camera = "auto"
) -> tuple[Camera, bool]:
    """Return an image's camera, and whether its field of view is only assumed.

    Args:
        rgb: (H, W, 3) uint8.
        metadata: What its file states.
        choice: One of `settings.CAMERA_NAMES`, or the camera itself.
    """
    if isinstance(choice, Camera):
        return choice, False
    if choice == "auto":
        stated_camera = _parse_gpano(metadata.xmp, rgb.shape) if metadata.xmp else None
        if camera := stated_camera or _infer_padded_panorama(rgb):
            return camera, False
        choice = _classify_projection(rgb)
    if choice == "sphere":
        return Camera(), False
    if choice != "perspective":
        return Camera.from_strip(rgb.shape, wraps=choice == "strip"), True
    if not metadata.focal_length_35mm:
        return Camera.from_perspective(rgb.shape), True
    focal_px = metadata.focal_length_35mm * math.hypot(*rgb.shape[:2]) / _FULL_FRAME_DIAGONAL_MM
    span_deg = 2 * math.degrees(math.atan(rgb.shape[1] / 2 / focal_px))
    return Camera.from_perspective(rgb.shape, span_deg), False


def _classify_projection(rgb: np.ndarray) -> str:
    """Return the name of the camera that an image's shape and edges indicate."""
    aspect = rgb.shape[1] / rgb.shape[0]
    if aspect >= _MIN_STRIP_ASPECT:
        return "strip" if _score_seam(rgb) > _MIN_SEAM_SCORE else "open-strip"
    if aspect / 2 < 1 - _SPHERE_ASPECT_TOLERANCE:
        return "perspective"
    if aspect / 2 > 1 + _SPHERE_ASPECT_TOLERANCE:
        return "strip" if _score_seam(rgb) > _MIN_CONCLUSIVE_SEAM_SCORE else "perspective"
    has_poles = rgb[[0, -1]].std(axis=1).max() < _MAX_POLE_DEVIATION
    min_score = _MIN_SEAM_SCORE if has_poles else _MIN_CONCLUSIVE_SEAM_SCORE
    return "sphere" if _score_seam(rgb) > min_score else "perspective"


def _infer_padded_panorama(rgb: np.ndarray) -> Camera | None:
    """Return the camera of a black canvas in which a 360-degree panorama leaves columns empty."""
    if (box := find_content_box(rgb)) is None:
        return None
    (rows, columns), (height, width) = box, rgb[box].shape[:2]
    is_panorama = width / height / 2 > 1 - ASPECT_TOLERANCE and rgb.shape[1] / 2 <= width
    if not (is_panorama and width < rgb.shape[1] and _score_seam(rgb[box]) > _MIN_SEAM_SCORE):
        return None
    # A sphere's black nadir is indistinguishable from the canvas, so measure from its zenith.
    is_sphere = width / height < _MIN_STRIP_ASPECT
    horizon_y = rows.start + (width / 4 if is_sphere else height / 2)
    pixel_deg = 360 / width
    return Camera(
        wraps=False,
        top_deg=horizon_y * pixel_deg,
        bottom_deg=(horizon_y - rgb.shape[0]) * pixel_deg,
        span_deg=rgb.shape[1] * pixel_deg,
        center_deg=(rgb.shape[1] / 2 - columns.start) * pixel_deg - 180,
    )


def _score_seam(rgb: np.ndarray) -> float:
    """Return how well the last column continues into the first.

    The score is about 1 if they are as similar as adjacent columns, and 0 if as distant columns.
    """
    small = cv2.resize(rgb, _SEAM_TEST_SIZE, interpolation=cv2.INTER_LINEAR).astype(np.float32)
    seam_difference = np.abs(small[:, 0] - small[:, -1]).mean()
    if seam_difference < _MAX_IDENTICAL_DIFFERENCE:
        return 1.0
    # Vertical gradients are invariant to the exposure step that stitching leaves at a seam.
    gradients: np.ndarray = np.diff(cv2.blur(small.sum(axis=2), (1, 5)), axis=0)
    gradients /= np.linalg.norm(gradients, axis=0) + 1e-6
    distant_shift = _SEAM_TEST_SIZE[0] // 3
    adjacent_correlation, distant_correlation = (
        np.median((gradients * np.roll(gradients, shift, axis=1)).sum(axis=0))
        for shift in (1, distant_shift)
    )
    excess_correlation = gradients[:, 0] @ gradients[:, -1] - distant_correlation
    score = float(excess_correlation / max(adjacent_correlation - distant_correlation, 1e-3))
    distant_difference = np.abs(small - np.roll(small, distant_shift, axis=1)).mean()
    has_same_colors = seam_difference < _MAX_SEAM_DIFFERENCE_RATIO * distant_difference
    return score + _SAME_COLORS_BONUS * has_same_colors


def is_dual_fisheye(rgb: np.ndarray) -> bool:
    """Return whether an image shows two image circles side by side, on any background."""
    height, width = rgb.shape[:2]
    if not 1.7 < width / height < 2.1:
        return False
    radius, angle_count = 64, 72
    small = cv2.resize(rgb, (4 * radius, round(4 * radius * height / width)))
    gray = cv2.blur(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY).astype(np.float32), (2, 2))
    # Sample toward the corners of each half, where there is room outside the circle.
    angles = np.linspace(0, math.tau, angle_count, endpoint=False, dtype=np.float32)
    angles = angles[np.abs(np.sin(2 * angles)) > 0.6, None]
    radii = np.arange(0.8 * radius, 1.15 * radius, dtype=np.float32)
    edge_shares = []
    for center_x in (radius, 3 * radius):
        x, y = center_x + radii * np.cos(angles), len(gray) / 2 + radii * np.sin(angles)
        polar = cv2.remap(gray, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        # The rim is a step, beyond which the surround is flat or fades smoothly.
        inside, near, middle, far = (polar[:, start : start - 9] for start in (0, 4, 6, 8))
        step = np.abs(inside - near - 2 * (near - middle))
        edge_shares.append((step > 6 + 6 * np.abs(near - 2 * middle + far)).mean(axis=0))
    return bool(np.minimum(*edge_shares).max() > 0.55)


def _parse_gpano(xmp: bytes, shape: Shape) -> Camera | None:
    """Return the camera that GPano properties state, or None if they are absent or stale."""
    properties: dict[str, str] = {}
    try:
        for element in ElementTree.fromstring(xmp.strip(b"\0 \r\n")).iter():
            # XMP gives each property either as an attribute or as an element.
            for name, value in (*element.attrib.items(), (element.tag, element.text or "")):
                properties[name.removeprefix(_GPANO_NAMESPACE)] = value.strip()
        width, height, full_width, full_height, top = (
            float(properties[f"{name}Pixels"])
            for name in (
                *("CroppedAreaImageWidth", "CroppedAreaImageHeight"),
                *("FullPanoWidth", "FullPanoHeight", "CroppedAreaTop"),
            )
        )
        left = float(properties.get("CroppedAreaLeftPixels", (full_width - width) / 2))
        span_deg = 360 * width / full_width
        center_deg = wrap_angle_deg(360 * (left + width / 2) / full_width - 180)
        projection = properties.get("ProjectionType", "equirectangular").lower()
        top_deg, bottom_deg = (
            math.degrees(math.atan((full_height / 2 - y) * math.tau / full_width))
            if projection == "cylindrical"
            else 90 - 180 * y / full_height
            for y in (top, top + height)
        )
        # An editor that crops an image leaves stale properties; one that resizes it is harmless.
        is_current = abs(width / height * shape[0] / shape[1] - 1) < ASPECT_TOLERANCE
    except ElementTree.ParseError, KeyError, ValueError, ZeroDivisionError:
        return None
    is_valid = -90.5 <= bottom_deg < top_deg <= 90.5 and 0 < span_deg <= 360.5
    if not (is_current and is_valid and math.isfinite(center_deg) and projection in _PROJECTIONS):
        return None
    wraps = span_deg > 359.5
    span_deg, center_deg = (360.0, round(center_deg) + 0.0) if wraps else (span_deg, center_deg)
    return Camera(cast(Projection, projection), wraps, top_deg, bottom_deg, span_deg, center_deg)
