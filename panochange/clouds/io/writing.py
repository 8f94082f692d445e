"""Writing clouds with a change score and a change label for each point."""

import re
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

import laspy
import lazrs
import numpy as np

from ...errors import PanochangeError
from ...io.atomic import StrPath, write_file_atomically
from ...labels import POINT_LABEL_NAMES, PointLabel
from ..cloud import CHANNELS, Cloud
from .columns import find_column_name
from .las import iterate_records, read_header
from .tile_index import TileIndex

SCORE_FIELD, LABEL_FIELD = "change_score", "change_label"
_PLY_TYPES = {"i1": "char", "u1": "uchar", "i2": "short", "u2": "ushort", "i4": "int", "u4": "uint"}
_PLY_TYPES |= {"f4": "float", "f8": "double"}
_MIN_OFFSET, _MAX_OFFSET = 64, 88  # in a LAS Extra Bytes descriptor


class ScoresAndLabels(Protocol):
    """A float32 score and a uint8 `PointLabel` for each point."""

    @property
    def score(self) -> np.ndarray: ...
    @property
    def label(self) -> np.ndarray: ...


def write_labeled_cloud(
    source: Cloud | TileIndex, labels: ScoresAndLabels, stem: StrPath, overwrite: bool = False
) -> Path:
    """Write a cloud in its file's coordinates, with its attributes and the two change fields.

    LAS records that were excluded on reading are written as `not_compared`.

    Args:
        source: The cloud, or the index of a cloud that is too large to load.
        labels: For a cloud, one value per point. For an index, one value per record, in the order
            of `Cloud.source_index`; the arrays may be memory-mapped.
        stem: The output path without a suffix.
        overwrite: Whether existing files may be replaced.

    Returns:
        `<stem>.laz` for a LAS or LAZ file, the directory `<stem>` for a directory of tiles, and
        `<stem>.ply` for any other cloud.
    """
    score, label = labels.score, labels.label
    if isinstance(source, TileIndex):
        if (cloud := source.tiles[0].cloud) is None:
            paths = [tile.path for tile in source.tiles]
            return _write_tiles(Path(source.name), paths, score, label, stem, overwrite)
        source, score, label = cloud, *(a[cloud.get_source_index()] for a in (score, label))
    if not source.tiles:
        with write_file_atomically(f"{stem}.ply", overwrite, [source.name]) as temporary_path:
            _write_ply(source, score, label, temporary_path)
        return Path(f"{stem}.ply")
    if source.source_index is not None:
        record_count = len(source) + source.excluded_count
        score = np.zeros(record_count, np.float32)
        label = np.full(record_count, PointLabel.NOT_COMPARED, np.uint8)
        score[source.source_index], label[source.source_index] = labels.score, labels.label
    return _write_tiles(Path(source.name), source.tiles, score, label, stem, overwrite)


def _write_tiles(
    source: Path,
    tiles: Sequence[Path],
    score: np.ndarray,
    label: np.ndarray,
    stem: StrPath,
    overwrite: bool,
) -> Path:
    headers = [read_header(tile) for tile in tiles]
    if sum(header.point_count for header in headers) != len(label):
        raise PanochangeError(f"{source}: changed while it was being compared; run it again")
    is_single_file, start = tiles[0] == source, 0
    for tile, header in zip(tiles, headers, strict=True):
        name = tile.name if tile.suffix.lower() == ".laz" else f"{tile.name}.laz"
        path = Path(f"{stem}.laz") if is_single_file else Path(stem, name)
        rows = slice(start, start := start + header.point_count)
        with write_file_atomically(path, overwrite, (source, *tiles)) as temporary_path:
            try:
                _write_laz(tile, header, score[rows], label[rows], temporary_path)
            except lazrs.LazrsError as error:  # how lazrs reports a full disk
                raise OSError(error) from error
    return path if is_single_file else Path(stem)


def _write_laz(
    source: Path, header: laspy.LasHeader, score: np.ndarray, label: np.ndarray, path: Path
) -> None:
    """Copy the header and the records of `source` to `path`, and add the two fields."""
    source_descriptors = _get_extra_bytes_descriptors(header)
    evlrs = _remove_offset_records(header.evlrs or ())
    header.vlrs[:] = _remove_offset_records(header.vlrs)
    if header.version.minor < 2:  # laspy cannot write LAS 1.0
        header.version = laspy.header.Version(1, 2)
    header.remove_extra_dims(
        {SCORE_FIELD, LABEL_FIELD} & set(header.point_format.extra_dimension_names)
    )
    source_fields = header.point_format.dtype().names
    header.add_extra_dims(
        [
            laspy.ExtraBytesParams(SCORE_FIELD, "f4", "higher means more change"),
            laspy.ExtraBytesParams(LABEL_FIELD, "u1", "0 same 1 add 2 rem 3 col 4 n/a"),
        ]
    )
    start = 0
    with (
        path.open("wb") as file,  # laspy leaves a file that it opened unclosed after an error
        laspy.open(file, "w", closefd=False, header=header, do_compress=True) as writer,
    ):
        for records in iterate_records(source):
            rows = slice(start, start := start + len(records))
            points = laspy.PackedPointRecord.zeros(len(records), header.point_format)
            for name in source_fields:
                points.array[name] = records.array[name]
            points.array[SCORE_FIELD], points.array[LABEL_FIELD] = score[rows], label[rows]
            writer.write_points(points)
        # laspy drops no_data, and takes min and max from the first point of each chunk. It writes
        # the header again on closing, so the descriptors can be corrected here.
        descriptors = _get_extra_bytes_descriptors(writer.header)
        for index, descriptor in enumerate(descriptors[:-2]):
            matches = (each for each in source_descriptors if each.name == descriptor.name)
            descriptors[index] = next(matches, descriptor)
        for descriptor, values, layout in zip(
            descriptors[-2:], (score, label), ("<d", "<Q"), strict=True
        ):
            struct.pack_into(layout, descriptor, _MIN_OFFSET, values.min())
            struct.pack_into(layout, descriptor, _MAX_OFFSET, values.max())
        if evlrs:
            writer.write_evlrs(laspy.vlrs.vlrlist.VLRList(evlrs))


def _get_extra_bytes_descriptors(header: laspy.LasHeader) -> list:
    records = header.vlrs.get("ExtraBytesVlr")
    return records[0].extra_bytes_structs if records else []


def _remove_offset_records(records: Iterable[laspy.VLR]) -> list[laspy.VLR]:
    """Remove the records that hold byte offsets into the source file."""
    return [record for record in records if record.user_id not in ("copc", "laszip encoded")]


def _write_ply(cloud: Cloud, score: np.ndarray, label: np.ndarray, path: Path) -> None:
    """Write float64 coordinates. trimesh writes float32, which moves map coordinates by 0.25 m."""
    columns = dict(zip("xyz", cloud.to_file_units(cloud.xyz).T, strict=True))
    fields = dict(cloud.fields)
    if cloud.rgb is not None:
        for channel, values in zip(CHANNELS, cloud.rgb.T, strict=True):
            columns[channel] = values
            if np.array_equal(fields.get(name := find_column_name(fields, channel), ()), values):
                del fields[name]
    if cloud.intensity is not None and not find_column_name(fields, "intensity"):
        fields["intensity"] = cloud.intensity
    for name, values in fields.items():
        name = re.sub(r"[^!-~]", "_", name)
        while name in columns:
            name = f"source_{name}"
        columns[name] = values
    # CloudCompare loads properties with this prefix as scalar fields.
    columns |= {f"scalar_{SCORE_FIELD}": score, f"scalar_{LABEL_FIELD}": label}

    codes = [c.dtype.str[1:] if c.dtype.str[1:] in _PLY_TYPES else "f8" for c in columns.values()]
    legend = ", ".join(f"{value} {name}" for value, name in enumerate(POINT_LABEL_NAMES))
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"comment {LABEL_FIELD}: {legend}",
        *([f"comment crs: {cloud.frame.crs.to_string()}"] if cloud.frame.crs else []),
        f"element vertex {len(cloud)}",
        *(f"property {_PLY_TYPES[code]} {name}" for name, code in zip(columns, codes, strict=True)),
        "end_header\n",
    ]
    records = np.rec.fromarrays(list(columns.values()), formats=[f"<{code}" for code in codes])
    with path.open("wb") as file:
        file.write("\n".join(header).encode())
        file.write(records.data)
