"""The input of the change head: correlation features of both dates on t0's grid."""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from ...geometry.raster import get_pixel_centers, resize_image
from ...labels import CLASSES
from ..alignment.warping import transform_points
from ..features.encoder import Encoding
from ..features.projection import APPEARANCE_CHANNELS
from ..pair import AlignedPair
from .epipolar import compute_epipolar_features

PIXELS_PER_CELL = 8  # the side of a cell in the images that boundaries are refined on
STATISTICS_PER_LAYER = 8
LOCAL_CHANNELS = 4 * STATISTICS_PER_LAYER  # color and the backbone's three layers
REDUCED_APPEARANCE_CHANNELS = 32  # the leading principal components, used with a relative pose


class CorrelationFeatures(NamedTuple):
    """Both dates on t0's grid. Each tensor is (2, channels, rows, cols), or a batch of those."""

    similarity: torch.Tensor  # local statistics, then the epipolar features if there is a pose
    classes: torch.Tensor
    appearance: torch.Tensor
    pixels: torch.Tensor  # uint8, PIXELS_PER_CELL times as large


def compute_correlation_features(pair: AlignedPair) -> CorrelationFeatures:
    """Correlate the dates of `pair` locally, and along epipolar curves if it has a pose."""
    encoding0, encoding1 = pair.encodings
    device = encoding0.appearance.device
    indices, subcell_offsets = _map_cells_to_t1(pair)
    is_missing = (indices < 0).to(device)[..., None]
    indices = indices.to(device)

    def resample_t1(cells0: torch.Tensor, cells1: torch.Tensor) -> torch.Tensor:
        """Cells that t1 lacks take t0's values, so that they appear unchanged."""
        return torch.where(is_missing, cells0, cells1.flatten(0, 1)[indices])

    local = [
        _compute_local_statistics(layer0, resample_t1(layer0, layer1), pair.camera.wraps)
        for layer0, layer1 in zip(*((e.color, *e.layers) for e in pair.encodings), strict=True)
    ]
    appearance_channels = REDUCED_APPEARANCE_CHANNELS if pair.pose else APPEARANCE_CHANNELS
    cells0, cells1 = (_get_semantic_features(e, appearance_channels) for e in pair.encodings)
    if pair.pose:
        epipolar0, epipolar1 = compute_epipolar_features(encoding0, encoding1, pair.pose)
        cells0, cells1 = torch.cat([epipolar0, cells0], -1), torch.cat([epipolar1, cells1], -1)
    per_date = torch.stack([cells0, resample_t1(cells0, cells1)]).permute(0, 3, 1, 2)
    cells = torch.cat([*local, per_date], 1)
    if np.abs(subcell_offsets).max() > 0.01:
        cells[1] = _shift_cells(cells[1], subcell_offsets)
    similarity, classes, appearance = cells.tensor_split(
        [-appearance_channels - len(CLASSES), -appearance_channels], 1
    )
    return CorrelationFeatures(similarity, classes, appearance, resize_pair(pair, PIXELS_PER_CELL))


def resize_pair(pair: AlignedPair, pixels_per_cell: int) -> torch.Tensor:
    """Return both images of `pair` as uint8 (2, 3, h, w), at `pixels_per_cell`."""
    appearance = pair.encodings[0].appearance
    shape = pixels_per_cell * appearance.shape[0], pixels_per_cell * appearance.shape[1]
    images = np.stack([resize_image(rgb, shape) for rgb in (pair.rgb0, pair.warped_rgb1)])
    return torch.from_numpy(images).to(appearance.device).permute(0, 3, 1, 2)


def _get_semantic_features(encoding: Encoding, appearance_channels: int) -> torch.Tensor:
    appearance = encoding.appearance[..., -appearance_channels:]
    return torch.cat([torch.from_numpy(encoding.classes).to(appearance), appearance], -1)


def _map_cells_to_t1(pair: AlignedPair) -> tuple[torch.Tensor, np.ndarray]:
    """Return the nearest t1 cell for each t0 cell (-1 if there is none), and the rounding errors.

    Whole cells are copied, since interpolation would blur the features of one date only.
    """
    valid_share0, valid_share1 = (encoding.valid_share for encoding in pair.encodings)
    (rows, cols), wraps = valid_share0.shape, pair.camera.wraps
    points = transform_points(pair.alignment, pair.camera, get_pixel_centers((rows, cols)))
    exact = np.nan_to_num(points, nan=-1) * (cols, rows) - 0.5
    nearest = np.rint(exact)
    x, y = np.moveaxis(nearest.astype(int), -1, 0)
    is_inside = (y >= -1) & (y <= rows) & (wraps | (x >= -1) & (x <= cols))
    x, y = x % cols if wraps else x.clip(0, cols - 1), y.clip(0, rows - 1)
    valid_share = valid_share1[y, x] * is_inside
    is_comparable = (np.abs(valid_share - valid_share0) < 0.3) & (valid_share > 0.05)
    return torch.from_numpy(np.where(is_comparable, y * cols + x, -1)), exact - nearest


def _compute_local_statistics(
    features0: torch.Tensor, features1: torch.Tensor, wraps: bool
) -> torch.Tensor:
    """Return (2, STATISTICS_PER_LAYER, rows, cols) for two (rows, cols, channels) unit fields."""
    rows, cols, _ = features0.shape
    radius_y = min(rows - 1, 5, max(2, round(cols / 48)))
    radius_x = min(24, max(5, round(cols / 12)))
    columns = torch.arange(cols)[:, None] + torch.arange(-radius_x, radius_x + 1)
    columns = (columns % cols if wraps else columns.clamp(0, cols - 1)).to(features0.device)
    volume = features0.new_zeros(2, rows, cols, 2 * radius_y + 1, 2 * radius_x + 1)
    row_max = features0.new_zeros(2, rows, cols)
    for dy in range(-radius_y, radius_y + 1):
        rows0, rows1 = slice(max(0, -dy), rows - max(0, dy)), slice(max(0, dy), rows - max(0, -dy))
        cosines = features0[rows0] @ features1[rows1].mT
        for date, part, offset, table in ((0, rows0, dy, cosines), (1, rows1, -dy, cosines.mT)):
            window = table.gather(2, columns.expand(len(table), -1, -1))
            volume[date, part, :, radius_y + offset] = window
            row_max[date, part] = torch.maximum(row_max[date, part], table.amax(2))
    center = volume[..., radius_y, radius_x]
    near_max = volume[..., radius_y - 1 : radius_y + 2, radius_x - 1 : radius_x + 2].amax((3, 4))
    volume = volume.flatten(3)
    smoothed = functional.avg_pool2d(volume.permute(0, 3, 1, 2), 3, 1, 1, count_include_pad=False)
    smoothed_max, displacement = smoothed.max(1)
    at_displacement = volume.gather(3, displacement[..., None])[..., 0]
    top_five = volume.topk(5, 3).values
    statistics = [center, near_max, top_five[..., 0], volume.mean(3), row_max, smoothed_max]
    return torch.stack([*statistics, at_displacement, top_five[..., 4]], 1)


def _shift_cells(cells: torch.Tensor, offsets: np.ndarray) -> torch.Tensor:
    """Sample (channels, rows, cols) at (rows, cols, 2) offsets of a fraction of a cell."""
    rows, cols = cells.shape[1:]
    grid = 2 * (get_pixel_centers((rows, cols)) + offsets / (cols, rows)) - 1
    grid_tensor = torch.from_numpy(grid).to(cells)[None]
    return functional.grid_sample(cells[None], grid_tensor, "bilinear", "border", False)[0]
