"""The inputs of a survey and its pairing rule. Importing this module loads nothing heavy."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

NORTH_REFERENCES = ("true", "grid", "magnetic")


@dataclass(frozen=True)
class Sources:
    """The two drives, and the rule that pairs their frames.

    Attributes:
        before: The earlier drive: a directory of images or videos, a position table, or a video.
        after: The later drive.
        before_table: A position table or a GPX track for `before`.
        after_table: The same for `after`.
        crs: The coordinate system of the tables, such as "EPSG:32633".
        max_distance_m: The largest distance between the frames of a pair.
        min_spacing_m: Frames of one drive that are closer and face the same way count once.
        pairs: A table with the columns before and after, which replaces pairing by position.
        by_name: Whether to pair equal file names instead.
        by_sequence: Whether to pair two ordered drives by their images instead.
        columns: Overrides of the tables' column names, such as "file=Panorama".
        north: The reference of the tables' headings, one of `NORTH_REFERENCES`. By default it is
            what the table states, or else grid for projected coordinates and true for degrees.
        before_clock_offset_s: Added to the earlier camera's clock to give the GPX track's time.
        after_clock_offset_s: The same for the later camera.
        before_heading_offset_deg: Added to each heading of the earlier drive.
        after_heading_offset_deg: The same for the later drive.
        frame_spacing_m: The distance between the frames taken from a video that has a track.
        frame_interval_s: The time between the frames taken from a video that has none.
        before_scans: The earlier point clouds, to combine with the images.
        after_scans: The later point clouds.
    """

    before: Path | None = None
    after: Path | None = None
    before_table: Path | None = None
    after_table: Path | None = None
    crs: str | None = None
    max_distance_m: float = 15.0
    min_spacing_m: float = 1.5
    pairs: Path | None = None
    by_name: bool = False
    by_sequence: bool = False
    columns: Sequence[str] = ()
    north: str | None = None
    before_clock_offset_s: float = 0.0
    after_clock_offset_s: float = 0.0
    before_heading_offset_deg: float = 0.0
    after_heading_offset_deg: float = 0.0
    frame_spacing_m: float = 3.0
    frame_interval_s: float = 0.5
    before_scans: Path | None = None
    after_scans: Path | None = None
