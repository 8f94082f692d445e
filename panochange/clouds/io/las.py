"""LAS and LAZ files: validated headers, reference systems and chunked records."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import laspy
import lazrs
import numpy as np

from ..crs import UnprojectedCloudError, get_axis_units_m
from .errors import CorruptFileError, translate_read_errors
from .validation import UNIT_M

if TYPE_CHECKING:
    from pyproj import CRS

CHUNK_POINT_COUNT = 1_000_000
_MAX_LAZ_CHUNK_POINTS = 10_000_000

# GeoTIFF key IDs and values.
_MODEL_TYPE, _LINEAR_UNIT, _VERTICAL_SYSTEM, _VERTICAL_UNIT = 1024, 3076, 4096, 4099
_PROJECTED, _GEOGRAPHIC = 1, 2
_UNIT_M_BY_CODE = {9001: UNIT_M["m"], 9002: UNIT_M["ft"], 9003: UNIT_M["us-ft"]}
_ELLIPSOID_CODES = (*range(5001, 5034), 4979)
# GeoTIFF 1.0 identifies these vertical systems by datum: Newlyn, NGVD29, NAVD88 and so on.
_EPSG_BY_DATUM_CODE = {5101: 5701, 5102: 7968, 5103: 5703, 5104: 5736, 5105: 5705, 5106: 5611}


def read_header(path: Path) -> laspy.LasHeader:
    """Read and validate a file's header, without reading its points."""
    with translate_read_errors(path):
        _check_record_counts(path)
        with laspy.open(path) as reader:
            header = reader.header
    if not (np.isfinite([header.scales, header.offsets]).all() and header.scales.all()):
        raise CorruptFileError(path, "its scale or offset is zero or not finite")
    return header


def iterate_records(path: Path) -> Iterator[laspy.ScaleAwarePointRecord]:
    """Yield the records of a file that `read_header` accepted, CHUNK_POINT_COUNT at a time."""
    with translate_read_errors(path), laspy.open(path) as reader:
        if not _has_declared_size(path, reader.header):
            count = reader.header.point_count
            raise CorruptFileError(path, f"it is too short for its {count:,} points")
        yield from reader.chunk_iterator(CHUNK_POINT_COUNT)


def read_reference_system(
    header: laspy.LasHeader, path: Path
) -> tuple[CRS | None, tuple[float, float, float] | None]:
    """Return the system and the x, y and z units in meters, each None if the file omits it."""
    records = [*header.vlrs, *(header.evlrs or ())]
    if not any(record.user_id == "LASF_Projection" for record in records):
        return None, None
    from pyproj import CRS
    from pyproj.crs import CompoundCRS
    from pyproj.exceptions import CRSError

    wkt_crs = _parse_crs_record(records, laspy.vlrs.known.WktCoordinateSystemVlr)
    keys = {
        key.id: key.value_offset
        for directory in header.vlrs.get("GeoKeyDirectoryVlr")
        for key in directory.geo_keys
    }
    key_crs = _parse_crs_record(records, laspy.vlrs.known.GeoKeyDirectoryVlr)
    if key_crs and key_crs.is_geographic and keys.get(_MODEL_TYPE) == _PROJECTED:
        key_crs = None  # only the datum of a user-defined projection
    # Converters leave the obsolete definition in the file. The WKT bit selects the valid one.
    if wkt_crs and header.global_encoding.wkt:
        keys, key_crs = {}, None
    if keys.get(_MODEL_TYPE) == _GEOGRAPHIC:
        raise UnprojectedCloudError(path)
    crs = key_crs or wkt_crs
    vertical_code = keys.get(_VERTICAL_SYSTEM, 0) if crs and len(crs.axis_info) == 2 else 0
    if crs and vertical_code and vertical_code not in _ELLIPSOID_CODES:
        with suppress(CRSError):  # user-defined
            vertical_crs = CRS.from_epsg(_EPSG_BY_DATUM_CODE.get(vertical_code, vertical_code))
            crs = CompoundCRS(crs.name, [crs, vertical_crs])
    horizontal_m, vertical_m = get_axis_units_m(crs, path)
    if vertical_code in _EPSG_BY_DATUM_CODE:
        vertical_m = None  # a datum has no unit
    if crs and vertical_code in _ELLIPSOID_CODES:
        crs = crs.to_3d()
    horizontal_m = _UNIT_M_BY_CODE.get(keys.get(_LINEAR_UNIT, 0), horizontal_m)
    vertical_m = _UNIT_M_BY_CODE.get(keys.get(_VERTICAL_UNIT, 0), vertical_m) or horizontal_m
    if vertical_m is None:
        return crs, None
    return crs, (horizontal_m or 1.0, horizontal_m or 1.0, vertical_m)


def _parse_crs_record(records: list[laspy.VLR], record_type: Any) -> CRS | None:
    """Parse the first valid record of `record_type`. Writers also store empty definitions."""
    from pyproj.exceptions import CRSError

    for record in records:
        if type(record) is record_type:
            with suppress(CRSError):
                return record.parse_crs()
    return None


def _has_declared_size(path: Path, header: laspy.LasHeader) -> bool:
    """Return whether the file is large enough for the points that its header declares."""
    count, data_size = header.point_count, path.stat().st_size - header.offset_to_point_data
    if not (count and header.are_points_compressed):
        return count * header.point_format.size <= data_size
    with path.open("rb") as file:  # the decoder allocates the sizes in this table unchecked
        file.seek(header.offset_to_point_data)
        vlr = lazrs.LazVlr(header.vlrs.get("LasZipVlr")[0].record_data)
        point_counts, byte_counts = zip(*lazrs.read_chunk_table(file, vlr), strict=True)
    max_count = 2 * count + _MAX_LAZ_CHUNK_POINTS
    return sum(byte_counts) <= data_size and count <= sum(point_counts) <= max_count


def _check_record_counts(path: Path) -> None:
    """Reject VLR and chunk counts that make laspy loop, or lazrs abort the process."""
    size = path.stat().st_size
    with path.open("rb") as file:

        def read_uint(offset: int, length: int) -> int:
            file.seek(min(offset, size))
            return int.from_bytes(file.read(length), "little")

        vlr_count = read_uint(100, 4) + (read_uint(243, 4) if read_uint(25, 1) >= 4 else 0)
        chunk_count = 0
        if read_uint(104, 1) & 0x80:  # compressed: the point data starts with the table's offset
            table_offset = read_uint(read_uint(96, 4), 8)
            if table_offset >= size:  # a streaming writer stores it at the end instead
                table_offset = read_uint(max(0, size - 8), 8)
            chunk_count = read_uint(table_offset + 4, 4)
    if 54 * vlr_count > size or chunk_count > size:
        raise CorruptFileError(path, "its header does not fit its size")
