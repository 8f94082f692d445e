"""Ray-traced boxes for measuring recall on real panoramas. Training inserts objects another way."""

import cv2
import numpy as np

from panochange import Camera

CAMERA_HEIGHT_M = 2.1
_FACE_SHADES = np.array([0.65, 0.85, 1.1])


def sample_boxes(
    rng: np.random.Generator, count: int, textures: list[np.ndarray]
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Return the center, the half size and the texture of boxes on the ground around the origin."""
    boxes = []
    for index in range(count):
        bearing_rad = 2 * np.pi * (index + rng.uniform(0.25, 0.75)) / count
        distance_m, half_size_m = rng.uniform(5, 10), rng.uniform((0.4, 0.4, 0.5), (0.8, 0.8, 1.1))
        center = distance_m * np.array([np.sin(bearing_rad), np.cos(bearing_rad), 0])
        center[2] = half_size_m[2] - CAMERA_HEIGHT_M
        photo = textures[rng.integers(len(textures))]
        top, left = rng.integers(np.array(photo.shape[:2]) - 128)
        paint_share = rng.choice([0.3, 0.7, 1.0])
        texture = photo[top : top + 128, left : left + 128] * (1 - paint_share)
        boxes.append((center, half_size_m, texture + paint_share * rng.uniform(20, 235, 3)))
    return boxes


def render_boxes(
    rgb: np.ndarray, boxes: list[tuple[np.ndarray, np.ndarray, np.ndarray]], position: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return a full sphere taken at `position` with `boxes` drawn in, and the mask of each box."""
    rgb, rays = rgb.copy(), Camera().compute_rays(rgb.shape)
    masks = []
    for center, half_size_m, texture in boxes:
        offset = center - position
        min_cosine = np.sqrt(max(0, 1 - half_size_m @ half_size_m / (offset @ offset)))
        is_near = rays @ (offset / np.linalg.norm(offset)).astype(np.float32) > min_cosine
        directions = rays[is_near] + 1e-9
        slabs = np.sort([(offset + sign * half_size_m) / directions for sign in (-1, 1)], axis=0)
        range_m, axis = slabs[0].max(1), slabs[0].argmax(1)
        is_hit = range_m < slabs[1].min(1)
        x, y, z = ((directions * range_m[:, None] - offset) / half_size_m).T
        u, v = np.where(axis == 0, y, x), np.where(axis == 2, y, -z)
        rows, cols = (np.rint((c.clip(-1, 1) + 1) * 63.5).astype(int) for c in (v, u))
        mask = np.zeros(rgb.shape[:2], bool)
        mask[is_near] = is_hit
        rgb[mask] = (texture[rows, cols] * _FACE_SHADES[axis, None]).clip(0, 255)[is_hit]
        masks.append(mask)
    return cv2.GaussianBlur(rgb, (3, 3), 0.5), masks
