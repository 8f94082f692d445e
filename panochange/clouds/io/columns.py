"""The named columns of a file that is not LAS, and their conversion to a cloud."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...errors import PanochangeError
from ...io.dialect import XYZ_ALIASES, match_columns
from ..cloud import CHANNELS, Cloud, convert_to_uint8, discard_if_constant
from .errors import EmptyCloudError
from .validation import FrameOverrides

if TYPE_CHECKING:
    from pyproj import CRS

COLUMN_ALIASES = {
    **XYZ_ALIASES,
    **{name: (f"diffuse_{name}", name[0], f"{name[0]}f") for name in CHANNELS},
    "intensity": ("reflectance", "i"),
}


@dataclass(frozen=True)
class PointColumns:
    """The content of a file, in its own units.

    Attributes:
        columns: (N,) arrays by the file's names.
        scanner: (M, 3) sensor positions, if stated.
        crs: The reference system, if stated.
        unit_m: The x, y and z units in meters, if stated.
    """

    columns: dict[str, np.ndarray]
    scanner: np.ndarray | None = None
    crs: CRS | None = None
    unit_m: tuple[float, float, float] | None = None

    def build_cloud(self, path: Path, overrides: FrameOverrides) -> Cloud:
        """Return the finite points as a cloud named `path`."""
        fields = dict(self.columns)
        axis_names = [find_column_name(fields, axis) for axis in "xyz"]
        if not all(axis_names):
            raise PanochangeError(f"{path}: has no fields x, y and z; export it with those names")
        xyz = np.stack([fields.pop(name) for name in axis_names], axis=1, dtype=np.float64)
        is_finite = (np.abs(xyz) < np.finfo(np.float32).max).all(axis=1)
        if not is_finite.any():
            raise EmptyCloudError(path)
        excluded_counts, source_index = {}, None
        if not is_finite.all():
            source_index = np.flatnonzero(is_finite).astype(np.int32)
            excluded_counts = {"non-finite": len(xyz) - len(source_index)}
            xyz, fields = xyz[is_finite], {name: c[is_finite] for name, c in fields.items()}
        frame = overrides.resolve_frame(path, self.crs, self.unit_m)
        channels = [fields.get(find_column_name(fields, channel)) for channel in CHANNELS]
        has_color = all(channel is not None for channel in channels)
        return Cloud(
            frame.to_meters(xyz),
            convert_to_uint8(np.column_stack(channels)) if has_color else None,
            discard_if_constant(fields.get(find_column_name(fields, "intensity"))),
            scanner=None if self.scanner is None else frame.to_meters(self.scanner),
            name=str(path),
            frame=frame,
            excluded_counts=excluded_counts,
            source_index=source_index,
            fields=fields,
        )


def find_column_name(names: Iterable[str], column: str) -> str:
    """Return the first of `names` that denotes a key of COLUMN_ALIASES, or an empty string."""
    matches = match_columns(list(names), COLUMN_ALIASES)
    return matches[column][0].title if column in matches else ""
