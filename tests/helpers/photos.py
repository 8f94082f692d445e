"""Builders of photos and their metadata."""

import cv2
import numpy as np

from panochange import Camera


def create_gpano_xmp(box, full_size, projection="equirectangular"):
    """Return the XMP packet of the crop (left, top, width, height) of a panorama of `full_size`."""
    names = "CroppedAreaLeft", "CroppedAreaTop", "CroppedAreaImageWidth", "CroppedAreaImageHeight"
    values = zip((*names, "FullPanoWidth", "FullPanoHeight"), (*box, *full_size), strict=True)
    attributes = " ".join(f'GPano:{name}Pixels="{value}"' for name, value in values)
    namespace = 'xmlns:GPano="http://ns.google.com/photos/1.0/panorama/"'
    return f'<d {namespace} GPano:ProjectionType="{projection}" {attributes}/>'.encode()


def render_view(panorama, camera, shape):
    """Return the image of `shape` that `camera` takes from the center of a full sphere."""
    x, y = Camera().project(camera.compute_rays(shape), panorama.shape)
    return cv2.remap(panorama, x - 0.5, y - 0.5, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)


def insert_box(rgb, x, y, side):
    """Return a copy of an image with a striped red square in it, and the square's mask."""
    changed, mask = rgb.copy(), np.zeros(rgb.shape[:2], bool)
    mask[y : y + side, x : x + side] = True
    changed[mask] = 200, 30, 30
    changed[y + side // 3 : y + side // 2, x : x + side] = 240
    return changed, mask


def fill_rings(rings, shape):
    """Return the bool mask of a region's outline."""
    return cv2.fillPoly(np.zeros(shape[:2], np.uint8), list(map(np.array, rings)), 1) > 0
