"""Builders of small labeled datasets with known ground truth."""

import laspy
import numpy as np
from PIL import Image

IMAGE_SHAPE = (32, 64)
LIST_DIRECTORY = "labeled_point_lists_{}/2016-2020"
RED, BLUE = (200, 30, 30), (30, 30, 200)
# Each box's label, and its height in meters and its color at both dates.
BOXES = (
    ("nochange", (1.2, RED), (1.2, RED)),
    ("removed", (1.2, RED), None),
    ("added", None, (1.2, BLUE)),
    ("change", (0.9, RED), (2.0, RED)),
    ("color_change", (1.2, RED), (1.2, BLUE)),
)
BOX_POSITIONS = np.array([(x, 3.0, 0.0) for x in (-6, -3, 0, 3, 6)])


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_pairs(directory, names=range(4), masks="mask", suffix=".png", white=255, black=0):
    """Write pairs whose t1 is brighter in a rectangle, and return the masks by name."""
    truths = {}
    for index, name in enumerate(names):
        name = f"{name:08d}" if isinstance(name, int) else name
        t0 = np.random.default_rng(index).integers(20, 100, (*IMAGE_SHAPE, 3), np.uint8)
        truths[name] = truth = np.zeros(IMAGE_SHAPE, bool)
        truth[8:24, 4 + 3 * index : 20 + 4 * index] = True
        save_image(directory / "t0" / f"{name}.png", t0)
        save_image(directory / "t1" / f"{name}.png", t0 + np.uint8(150) * truth[..., None])
        mask = np.where(truth, white, black).astype(np.uint8)
        save_image(directory / masks / f"{name}{suffix}", mask)
    return truths


def compute_difference(rgb0, rgb1):
    """Score the rectangle of `write_pairs` as 150 / 255, and the rest as 0."""
    return np.abs(rgb1.astype(float) - rgb0).mean(axis=2) / 255


def sample_street(epoch):
    """Return the points and colors of BOXES on the ground, in front of a wall."""
    rng = np.random.default_rng(epoch)
    parts = [
        (rng.uniform((-11, -6, 0), (11, 6, 0), (40_000, 3)), (120, 120, 120)),
        (rng.uniform((-11, 6, 0), (11, 6, 5), (16_000, 3)), (180, 170, 150)),
    ]
    for (_, *boxes), position in zip(BOXES, BOX_POSITIONS, strict=True):
        if boxes[epoch]:
            height_m, rgb = boxes[epoch]
            cube = rng.uniform(-1, 1, (2500, 3))
            cube /= np.abs(cube).max(axis=1, keepdims=True)
            xyz = (cube + np.array([0, 0, 1])) * (0.35, 0.35, height_m / 2) + position
            parts.append((xyz, rgb))
    colors = [np.tile(rgb, (len(xyz), 1)) for xyz, rgb in parts]
    return np.concatenate([xyz for xyz, _ in parts]), np.concatenate(colors)


def write_cloud(path, xyz, rgb):
    header = laspy.LasHeader(point_format=2)
    header.scales, header.offsets = np.full(3, 0.001), xyz[0].round()
    las = laspy.LasData(header)
    las.x, las.y, las.z = xyz.T
    las.red, las.green, las.blue = (rgb.T * 257).astype(np.uint16)
    path.parent.mkdir(parents=True, exist_ok=True)
    las.write(path)


def write_list(path, xyz, labels):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [f"Point #{n},{x},{y},{z},{labels[n]}" for n, (x, y, z) in enumerate(xyz.tolist())]
    path.write_text("\r\n".join(["name,x,y,z,classification", *rows]))
