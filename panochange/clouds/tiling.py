"""Division of a large pair of clouds into overlapping tiles of bounded point count."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

CELL_SIZE_M = 10.0  # tiles consist of whole cells, and their margin is one cell
MAX_TILE_POINT_COUNT = 4_000_000  # per date, including the margin
_ROOT_CELL_COUNT = 8  # the side of an undivided tile
_MIN_POINT_COUNT = 50  # per date, including the margin; fewer cannot be registered

type Cell = tuple[int, int]


class ComparisonTile(NamedTuple):
    """A square of cells. It is compared with its margin, and reports the points of its core.

    Attributes:
        column: The x index of its first cell.
        row: The y index of its first cell.
        cell_count: The side of the core in cells.
    """

    column: int
    row: int
    cell_count: int

    @property
    def core_bounds(self) -> np.ndarray:
        """The (2, 2) minimum and maximum x and y of the core, in meters."""
        return np.add.outer((0, self.cell_count), (self.column, self.row)) * CELL_SIZE_M

    @property
    def padded_bounds(self) -> np.ndarray:
        """The (2, 2) bounds including the margin."""
        return self.core_bounds + np.array([[-CELL_SIZE_M], [CELL_SIZE_M]])

    def contains(self, xyz: np.ndarray) -> np.ndarray:
        """Return which of (N, 3) points are in the core. Each point is in the core of one tile."""
        (min_x, min_y), (max_x, max_y), x, y = *self.core_bounds, xyz[:, 0], xyz[:, 1]
        return (x >= min_x) & (x < max_x) & (y >= min_y) & (y < max_y)

    def iterate_cells(self, margin: int = 0) -> Iterator[Cell]:
        """Yield the cells of the core, and of `margin` rings of cells around it."""
        return itertools.product(
            range(self.column - margin, self.column + self.cell_count + margin),
            range(self.row - margin, self.row + self.cell_count + margin),
        )

    def count_points(self, cell_counts: Mapping[Cell, int], margin: int = 0) -> int:
        """Return the sum of `cell_counts` over `iterate_cells(margin)`."""
        return sum(cell_counts.get(cell, 0) for cell in self.iterate_cells(margin))


def plan_tiles(cell_counts: Sequence[Mapping[Cell, int]]) -> list[ComparisonTile]:
    """Cover the area that both dates scanned with tiles, by quadtree subdivision of a fixed grid.

    Args:
        cell_counts: For each date, the number of points in each cell of CELL_SIZE_M.

    Returns:
        Tiles with disjoint cores. Only a tile of one cell can exceed MAX_TILE_POINT_COUNT.
    """

    def subdivide(tile: ComparisonTile) -> Iterator[ComparisonTile]:
        padded_counts = [tile.count_points(counts, 1) for counts in cell_counts]
        if min(padded_counts) < _MIN_POINT_COUNT or not any(map(tile.count_points, cell_counts)):
            return
        if max(padded_counts) <= MAX_TILE_POINT_COUNT or tile.cell_count == 1:
            yield tile
            return
        half = tile.cell_count // 2
        for i, j in itertools.product((0, half), repeat=2):
            yield from subdivide(ComparisonTile(tile.column + i, tile.row + j, half))

    # The grid is centered on the origin, so that a scan in local coordinates is one tile.
    roots = {
        tuple(index - (index + _ROOT_CELL_COUNT // 2) % _ROOT_CELL_COUNT for index in cell)
        for counts in cell_counts
        for cell in counts
    }
    return [
        tile
        for column, row in sorted(roots)
        for tile in subdivide(ComparisonTile(column, row, _ROOT_CELL_COUNT))
    ]
