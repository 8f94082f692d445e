"""Masking of the capture vehicle, where it reaches into the compared band."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch.nn import functional

from ...geometry.raster import resize_image, resize_nearest
from ...labels import CLASSES
from ..features.encoder import Encoding
from .warping import get_row_elevations


@dataclass(frozen=True)
class EgoVehicleConfig:
    """The tuned values, chosen on the mapping cars of two real datasets and of the simulator.

    Attributes:
        max_elevation_deg: No part of the vehicle is above this.
        roof_elevation_deg: Below this, most cells show the vehicle, if there is one.
        shadow_elevation_deg: Below this, all cells show the vehicle or its shadow.
        roof_height_deg: The lowest valid cells over this height are the roof's reference.
        street_elevation_deg: Above this, most cells show the street.
        feature_weights: The weights of the cosines of appearance, shallow layer and color.
        excluded_share: Cells within this share of the width are no evidence for each other.
        neighbor_count: The number of most similar cells that are averaged.
        min_margin: By how much a vehicle's cell is more similar to the roof than to the street.
        max_margin: The most that one cell contributes, for or against.
        smoothness: The cost of a step of one cell in the vehicle's outline; it grows quadratically.
        min_outline_contrast: The weakest log intensity step that can be the vehicle's outline.
        min_outline_share: The share of the columns that have such a step if there is a vehicle.
        min_cosine: Shallow bands: above this, two cells show the same surface.
        max_ground_probability: Shallow bands: above this, a cell is not the vehicle.
        min_offset_cells: Shallow bands: the vehicle's yaw differs from the street's by more.
        min_area_per_column: Shallow bands: the vehicle's minimum area in cells, per column.
    """

    max_elevation_deg: float = -8.0
    roof_elevation_deg: float = -45.0
    shadow_elevation_deg: float = -52.0
    roof_height_deg: float = 4.0
    street_elevation_deg: float = -28.0
    feature_weights: tuple[float, ...] = (0.65, 0.2, 0.15)
    excluded_share: float = 1 / 16
    neighbor_count: int = 3
    min_margin: float = 0.01
    max_margin: float = 0.15
    smoothness: float = 0.05
    min_outline_contrast: float = 0.15
    min_outline_share: float = 0.9
    min_cosine: float = 0.6
    max_ground_probability: float = 0.7
    min_offset_cells: int = 2
    min_area_per_column: float = 0.04


_CONFIG = EgoVehicleConfig()
_EDGE_TEST_PIXELS_PER_CELL = 4


def mask_ego_vehicle(t0: Encoding, t1: Encoding, yaw_deg: float) -> tuple[Encoding, Encoding]:
    """Return both dates with the capture vehicle marked as invalid.

    Args:
        t0: The earlier date.
        t1: The later date, unaligned, with the same camera.
        yaw_deg: The rotation of t1's camera to the right of t0's.
    """
    elevations = get_row_elevations(t0.band.camera, len(t0.valid_share))
    if not t0.band.camera.wraps or elevations[-1] >= _CONFIG.max_elevation_deg:
        return t0, t1
    if elevations[-1] < _CONFIG.roof_elevation_deg:
        masks = segment_ego_vehicle(t0), segment_ego_vehicle(t1)
    else:
        masks = _find_rotated_vehicle(t0, t1, yaw_deg)
    return _invalidate_cells(t0, masks[0]), _invalidate_cells(t1, masks[1])


def segment_ego_vehicle(encoding: Encoding) -> np.ndarray:
    """Return the (rows, cols) bool cells of the vehicle in one panorama that reaches its roof.

    The classifier takes a car's roof for ground, so the image is its own reference: the vehicle
    rises from the bottom edge, and resembles the lowest rows more than the street above them.
    """
    row_count, column_count = encoding.valid_share.shape
    elevations = get_row_elevations(encoding.band.camera, row_count)
    is_low = elevations < _CONFIG.max_elevation_deg
    margins = _compute_roof_margins(encoding, elevations[is_low]) - _CONFIG.min_margin
    gains = margins.clip(-_CONFIG.max_margin, _CONFIG.max_margin)[::-1].cumsum(axis=0)
    heights = _find_smooth_profile(np.vstack([np.zeros(column_count), gains]))
    mask = np.arange(row_count)[::-1, None] < heights
    contrast = np.zeros(mask.shape, np.float32)
    contrast[is_low] = _measure_edge_contrast(encoding, int(is_low.sum()))
    column_contrast = contrast[elevations < _CONFIG.street_elevation_deg].max(axis=0)
    if (column_contrast > _CONFIG.min_outline_contrast).mean() < _CONFIG.min_outline_share:
        return np.zeros_like(mask)
    contrast *= mask | np.roll(mask, -1, axis=0)
    # Release the bare road above each column's highest edge, except for a margin of one cell.
    is_below_edge = np.logical_or.accumulate(contrast > _CONFIG.min_outline_contrast)
    return (
        mask & _dilate_cells(is_below_edge) | (elevations < _CONFIG.shadow_elevation_deg)[:, None]
    )


def _compute_roof_margins(encoding: Encoding, elevations: np.ndarray) -> np.ndarray:
    """Return each cell's similarity to the roof minus that to the street, for the lowest rows."""
    row_count, column_count = len(elevations), encoding.valid_share.shape[1]
    parts = encoding.appearance, encoding.layers[0], encoding.color
    features = torch.cat(
        [
            functional.normalize(part[-row_count:].float(), dim=-1) * weight**0.5
            for part, weight in zip(parts, _CONFIG.feature_weights, strict=True)
        ],
        dim=-1,
    )
    offsets = np.abs(np.arange(column_count)[:, None] - np.arange(column_count))
    is_near = np.minimum(offsets, column_count - offsets) <= _CONFIG.excluded_share * column_count
    is_valid = encoding.valid_share[-row_count:] > 0.5

    def compute_similarity(is_reference: np.ndarray) -> np.ndarray | None:
        rows, columns = np.nonzero(is_valid & is_reference)
        if len(rows) < _CONFIG.neighbor_count:
            return None
        cosines = (features @ features[torch.from_numpy(rows), torch.from_numpy(columns)].T).cpu()
        cosines.masked_fill_(torch.from_numpy(is_near[:, columns]), -1)
        return cosines.topk(_CONFIG.neighbor_count).values.mean(-1).numpy()

    elevations = elevations[:, None]
    lowest_valid = np.where(is_valid, elevations, 0).min(axis=0)
    roof_top = np.minimum(lowest_valid + _CONFIG.roof_height_deg, _CONFIG.roof_elevation_deg)
    roof = compute_similarity(elevations < roof_top)
    street = compute_similarity(elevations > _CONFIG.street_elevation_deg)
    if roof is None or street is None:
        return np.zeros((row_count, column_count))
    # Padding at the nadir hides the roof, and must not separate the vehicle from the bottom edge.
    return np.where(is_valid, roof - street, _CONFIG.min_margin + 1e-3)


def _find_smooth_profile(gains: np.ndarray) -> np.ndarray:
    """Return the (cols,) heights that maximize (heights, cols) `gains` less the cost of steps."""
    height_count, column_count = gains.shape
    margin = column_count // 4  # columns from across the seam, which close the profile
    gains = np.pad(gains, ((0, 0), (margin, margin)), mode="wrap")
    costs = _CONFIG.smoothness * (np.arange(height_count)[:, None] - np.arange(height_count)) ** 2
    totals, predecessors = gains[:, 0], []
    for column_gains in gains.T[1:]:
        candidates = totals - costs
        predecessors.append(candidates.argmax(axis=1))
        totals = candidates.max(axis=1) + column_gains
    heights = [totals.argmax()]
    for predecessor in reversed(predecessors):
        heights.append(predecessor[heights[-1]])
    return np.array(heights[::-1])[margin : margin + column_count]


def _measure_edge_contrast(encoding: Encoding, row_count: int) -> np.ndarray:
    """Return the strongest vertical log intensity step in each cell of the lowest rows."""
    (total_row_count, column_count), side = encoding.valid_share.shape, _EDGE_TEST_PIXELS_PER_CELL
    rgb = encoding.band.rgb[-round(len(encoding.band.rgb) * row_count / total_row_count) :]
    log_rgb = np.log(resize_image(rgb, (row_count * side, column_count * side)) + np.float32(20))
    steps = np.pad(np.abs(log_rgb[2:] - log_rgb[:-2]), ((1, 1), (0, 0), (0, 0)))
    return steps.reshape(row_count, side, column_count, -1).max(axis=1).max(axis=2)


def _find_rotated_vehicle(
    t0: Encoding, t1: Encoding, yaw_deg: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each date's cells that rise from the bottom edge and do not turn with the street.

    This is for a band that ends above the roof. A vehicle that faces the same way at both dates
    is not found, but then it is no change either.
    """
    row_count, column_count = t0.valid_share.shape
    elevations = get_row_elevations(t0.band.camera, row_count)
    low_rows = np.s_[-int((elevations < _CONFIG.max_elevation_deg).sum()) :]
    is_object0, is_object1 = (_find_object_cells(t)[low_rows] for t in (t0, t1))
    cosines = (t0.layers[1][low_rows] @ t1.layers[1][low_rows].mT).cpu().numpy()
    cosines = cosines * is_object0[:, :, None] * is_object1[:, None]
    columns = np.arange(column_count)
    cosines = cosines[:, columns, (columns - columns[:, None]) % column_count]  # row, shift, column
    is_same = cosines > _CONFIG.min_cosine
    # A reflection in a single cell does not end the vehicle.
    is_same |= np.roll(is_same, 1, axis=2) & np.roll(is_same, -1, axis=2)
    is_rising = np.logical_and.accumulate(is_same[::-1])[::-1]
    areas = (is_rising * cosines).sum(axis=(0, 2))
    shift = int(areas.argmax())
    offset = (shift - yaw_deg / 360 * column_count) % column_count
    mask = np.zeros((row_count, column_count), bool)
    if (
        min(offset, column_count - offset) > _CONFIG.min_offset_cells
        and areas[shift] >= _CONFIG.min_area_per_column * column_count
    ):
        mask[low_rows] = is_rising[:, shift]
    vehicle = _dilate_cells(mask)
    return vehicle, np.roll(vehicle, -shift, axis=1)


def _dilate_cells(mask: np.ndarray) -> np.ndarray:
    padded = np.pad(mask.view(np.uint8), ((0, 0), (1, 1)), mode="wrap")
    return cv2.dilate(padded, np.ones((3, 3), np.uint8))[:, 1:-1] > 0


def _find_object_cells(encoding: Encoding) -> np.ndarray:
    is_ground = encoding.classes[..., CLASSES.index("ground")] >= _CONFIG.max_ground_probability
    return ~is_ground & (encoding.valid_share > 0.5)


def _invalidate_cells(encoding: Encoding, cells: np.ndarray) -> Encoding:
    if not cells.any():
        return encoding
    band = encoding.band
    band = replace(band, valid=band.valid & ~resize_nearest(cells, band.valid.shape))
    return replace(encoding, band=band, valid_share=encoding.valid_share * ~cells)
