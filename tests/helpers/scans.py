"""Scenes of axis-aligned boxes, whose ranges are known exactly, and clouds of them."""

from dataclasses import replace
from typing import NamedTuple

import laspy
import numpy as np
from pyproj import CRS

from panochange.clouds.cloud import Cloud

SENSOR_POSITION = np.array([0.0, 0.0, 2.0])
UTM_OFFSET = np.array([500_000.123, 5_000_000.456, 80.789])


class Box(NamedTuple):
    low: tuple
    high: tuple
    rgb: tuple = (130, 130, 130)

    def contains(self, xyz, margin=0.03):
        return ((xyz >= np.subtract(self.low, margin)) & (xyz <= np.add(self.high, margin))).all(1)


GROUND = Box((-8, -8, 0), (8, 8, 0), (90, 90, 90))
NORTH_WALL, EAST_WALL = Box((-8, 8, 0), (8, 8, 4), (170, 120, 90)), Box((8, -8, 0), (8, 8, 4))
POST = Box((-4.2, -3.2, 0), (-3.8, -2.8, 3), (40, 70, 150))
YARD = (GROUND, NORTH_WALL, EAST_WALL, POST)
KIOSK = Box((-1, 4, 0), (1, 5, 2.5), (200, 40, 40))
BIN = Box((3, -3, 0), (3.8, -2.2, 1.2), (40, 140, 60))


def intersect_boxes(boxes, origin, directions):
    """Return the distance (..., boxes) at which each ray enters each box, or inf."""
    distances = []
    for box in boxes:
        with np.errstate(divide="ignore", invalid="ignore"):
            low, high = (box.low - origin) / directions, (box.high - origin) / directions
        enter, leave = np.minimum(low, high).max(-1), np.maximum(low, high).min(-1)
        distances.append(np.where((enter <= leave) & (enter > 0), enter, np.inf))
    return np.stack(distances, -1)


def scan_boxes(boxes, seed=0, origin=SENSOR_POSITION, rays=90_000):
    """Return what a tripod scanner records, with occlusion."""
    rng = np.random.default_rng(seed)
    directions = rng.normal(size=(rays, 3)) * (1, 1, 0.35)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    distances = intersect_boxes(boxes, np.asarray(origin, float), directions)
    is_hit = np.isfinite(distances.min(1))
    range_m = distances.min(1)[is_hit] + rng.normal(0, 0.004, is_hit.sum())
    rgb = np.uint8([box.rgb for box in boxes])[distances.argmin(1)[is_hit]]
    return Cloud(origin + directions[is_hit] * range_m[:, None], rgb)


def sample_boxes(boxes, seed=0, per_m2=100):
    """Return random points on every face except the bottom, without occlusion."""
    rng, points, colors = np.random.default_rng(seed), [], []
    for box in boxes:
        size = np.subtract(box.high, box.low)
        for axis in range(3):
            for level in {box.high[axis], box.high[2] if axis == 2 else box.low[axis]}:
                count = round(np.delete(size, axis).prod() * per_m2)
                points.append(rng.uniform(box.low, box.high, (count, 3)))
                points[-1][:, axis] = level + rng.normal(0, 0.003, count)
                colors.append(np.tile(np.uint8(box.rgb), (count, 1)))
    return Cloud(np.concatenate(points), np.concatenate(colors))


def build_street(length_m=40):
    """Return the boxes of a street along x: ground, two walls, and an object every 2 m."""
    rng, end = np.random.default_rng(0), length_m / 2
    xs = np.arange(1 - end, end - 1, 2.0)
    corners = np.column_stack([xs, rng.uniform(-6, 5, len(xs)), np.zeros(len(xs))])
    objects = [Box(low, low + rng.uniform(0.4, 1.5, 3)) for low in corners]
    walls = [Box((-end, y, 0), (end, y, 5)) for y in (-8, 8)]
    return [Box((-end, -8, 0), (end, 8, 0)), *walls, *objects]


def translate_cloud(cloud, offset):
    return replace(cloud, xyz=cloud.xyz + offset)


def write_las(path, xyz, rgb=None, crs=None, point_format=7, **fields):
    header = laspy.LasHeader(point_format=point_format)
    header.offsets, header.scales = np.floor(xyz.min(0)), np.full(3, 0.001)
    if crs:
        header.add_crs(CRS(crs))
    las = laspy.LasData(header)
    las.xyz = xyz
    if rgb is not None:
        las.red, las.green, las.blue = np.transpose(rgb)
    for name, values in fields.items():
        if name not in las.point_format.dimension_names:
            las.add_extra_dim(laspy.ExtraBytesParams(name, values.dtype))
        las[name] = values
    path.parent.mkdir(exist_ok=True)
    las.write(path)
    return path


def write_ply(path, **columns):
    records = np.rec.fromarrays(list(columns.values()), names=list(columns))
    types = {"float64": "double", "float32": "float", "uint8": "uchar", "uint16": "ushort"}
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(records)}\n"
    header += "".join(f"property {types[c.dtype.name]} {name}\n" for name, c in columns.items())
    path.write_bytes(f"{header}end_header\n".encode() + records.tobytes())
    return path
