"""PLY, PCD and E57 files, each parsed by its library, and the dispatch by suffix."""

import io
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import PanochangeError
from ..cloud import Cloud
from .columns import PointColumns
from .errors import (
    CorruptFileError,
    EmptyCloudError,
    check_point_count,
    check_point_limit,
    translate_read_errors,
)
from .paths import CLOUD_SUFFIXES, TEXT_SUFFIXES
from .text import read_text
from .validation import FrameOverrides

_MAX_HEADER_BYTES = 1_000_000
_MAX_PCD_HEADER_LINES = 1000
_MAX_VALUES_PER_POINT = 10_000


def read_cloud_file(path: Path, overrides: FrameOverrides) -> Cloud:
    """Load a PLY, PCD, E57 or text file completely."""
    readers = {".ply": _read_ply, ".pcd": _read_pcd, ".e57": _read_e57}
    readers |= dict.fromkeys(TEXT_SUFFIXES, read_text)
    if path.is_dir():
        raise PanochangeError(f"{path}: contains no LAS or LAZ tiles; name a point cloud file")
    if path.exists() and path.suffix.lower() not in readers:
        raise PanochangeError(
            f"{path}: is not a point cloud; name a file that ends in {', '.join(CLOUD_SUFFIXES)}"
        )
    with translate_read_errors(path):
        columns = readers[path.suffix.lower()](path)
    return columns.build_cloud(path, overrides)


def _read_ply(path: Path) -> PointColumns:
    from trimesh.exchange.ply import load_ply

    with path.open("rb") as file:
        header, terminator, body = file.read(_MAX_HEADER_BYTES).partition(b"end_header")
        if not terminator:
            raise CorruptFileError(path, "its PLY header is incomplete")
        # trimesh requires lower-case axis names, and rejects blank lines and non-UTF-8 comments.
        header = re.sub(rb"(?m)^(comment.*|obj_info.*|\s*)\n", b"", header)
        header = re.sub(rb"(?m) [XYZ]\s*$", lambda axis: axis[0].lower(), header)
        if b"format ascii" in header:  # text often has more digits than float32 holds
            header = re.sub(rb"property float(32)? ", b"property double ", header)
        if count := re.search(rb"element\s+vertex\s+(\d+)", header):
            check_point_limit(path, int(count[1]))
        content = io.BytesIO(header + terminator + body + file.read())
    loaded = load_ply(content, fix_texture=False, skip_materials=True)
    vertex = loaded["metadata"]["_ply_raw"].get("vertex")
    if not vertex or not vertex["length"]:
        raise EmptyCloudError(path)
    columns = {name: vertex["data"][name] for name in vertex["properties"]}
    check_point_count(path, len(columns["x"]), vertex["length"])
    if any(column.dtype == object for column in columns.values()):
        raise CorruptFileError(path, "its rows differ in length")
    return PointColumns(
        {name: c.ravel() for name, c in columns.items() if c.size == len(c) and not c.dtype.names}
    )


def _read_pcd(path: Path) -> PointColumns:
    from pypcd4 import MetaData, PointCloud

    with path.open("rb") as file:
        lines: list[str] = []
        while not lines or not lines[-1].upper().startswith("DATA"):
            if len(lines) > _MAX_PCD_HEADER_LINES:
                raise CorruptFileError(path, "its PCD header is incomplete")
            lines.append(file.readline(10_000).decode(errors="replace").strip())
        header = MetaData.parse_header(lines)
        if not header.points:
            raise EmptyCloudError(path)
        check_point_limit(path, header.points)
        if sum(header.count) > _MAX_VALUES_PER_POINT:
            raise CorruptFileError(path, f"it declares {sum(header.count):,} values per point")
        if header.data == "ascii":  # pypcd4 rejects padded columns, and rounds to float32
            stored = header.build_dtype()
            dtype = [(n, "f8" if n.lower() in "xyz" else stored[n]) for n in stored.names or ()]
            if not file.peek(1):
                check_point_count(path, 0, header.points)
            points = np.loadtxt(file, dtype, ndmin=1)
        else:
            file.seek(0)
            points = PointCloud.from_fileobj(file).pc_data
    check_point_count(path, len(points), header.points)
    columns = {name: points[name] for name in points.dtype.names or () if name[0] != "#"}
    for name in [name for name in columns if name.lower() in ("rgb", "rgba")]:
        columns |= _unpack_pcl_color(columns.pop(name))
    viewpoint = np.array([header.viewpoint[:3]])
    return PointColumns(columns, viewpoint if viewpoint.any() else None)


def _unpack_pcl_color(packed: np.ndarray) -> dict[str, np.ndarray]:
    """PCL packs three bytes into the bits of a float, or prints them as one integer."""
    is_integer = packed.dtype.kind != "f" or ((packed == packed.round()) & (packed >= 0)).all()
    bits = packed.astype(np.uint32) if is_integer else packed.astype(np.float32).view(np.uint32)
    shifts = {"red": 16, "green": 8, "blue": 0}
    return {name: (bits >> shift).astype(np.uint8) for name, shift in shifts.items()}


def _read_e57(path: Path) -> PointColumns:
    import pye57
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    # Not pye57.E57(path), which tries to delete a file that it cannot open.
    file = pye57.libe57.ImageFile(str(path), "r")
    try:
        root = file.root()
        headers = [h for h in pye57.ScanHeader.from_data3d(root["data3D"]) if h.point_count]
        if not headers:
            raise EmptyCloudError(path)
        check_point_limit(path, sum(header.point_count for header in headers))
        scans = [_read_e57_scan(file, header, path) for header in headers]
        positions = np.array([_read_e57_pose(header)[1] for header in headers])
        crs = None
        if root.isDefined("coordinateMetadata"):
            with suppress(CRSError):  # often free text
                crs = CRS(root["coordinateMetadata"].value())
    finally:
        file.close()
    columns = {
        name: np.concatenate([scan.get(name, np.zeros(len(scan["x"]), np.uint8)) for scan in scans])
        for name in dict.fromkeys(name for scan in scans for name in scan)
    }
    # The standard fixes the unit at meters, whatever the reference system's.
    return PointColumns(columns, positions if positions.any() else None, crs, (1.0, 1.0, 1.0))


def _read_e57_pose(header: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return a scan's (3, 3) rotation and (3,) translation.

    Members are read by name: the standard leaves their order open, and pye57 relies on it.
    """
    from scipy.spatial.transform import Rotation

    def read_members(node_name: str, member_names: str) -> np.ndarray:
        if not (header.node.isDefined("pose") and header.node["pose"].isDefined(node_name)):
            return np.zeros(len(member_names))
        node = header.node["pose"][node_name]
        return np.array([node[name].value() for name in member_names], np.float64)

    quaternion = read_members("rotation", "xyzw")
    rotation = Rotation.from_quat(quaternion).as_matrix() if quaternion.any() else np.eye(3)
    return rotation, read_members("translation", "xyz")


def _read_e57_scan(file: Any, header: Any, path: Path) -> dict[str, np.ndarray]:
    """Return one scan's columns in the file's frame."""
    from pye57 import libe57
    from pye57.utils import convert_spherical_to_cartesian

    # float64 buffers, since those of pye57 truncate 16-bit color.
    columns = {name: np.empty(header.point_count) for name in header.point_fields}
    buffers = libe57.VectorSourceDestBuffer()
    for name, column in columns.items():
        buffers.append(libe57.SourceDestBuffer(file, name, column, len(column), True, True))
    reader = header.points.reader(buffers)
    point_count = reader.read()
    reader.close()
    check_point_count(path, point_count, header.point_count)

    def pop_invalid_mask(name: str) -> np.ndarray:
        return columns.pop(name, np.zeros(point_count)) != 0

    if "cartesianX" in columns:
        xyz = np.column_stack([columns.pop(f"cartesian{axis}") for axis in "XYZ"])
        xyz[pop_invalid_mask("cartesianInvalidState")] = np.nan
    else:
        parts = [columns.pop(f"spherical{part}") for part in ("Range", "Azimuth", "Elevation")]
        xyz = convert_spherical_to_cartesian(np.column_stack(parts))
        xyz[pop_invalid_mask("sphericalInvalidState")] = np.nan
    is_color_invalid = pop_invalid_mask("isColorInvalid")
    for name in columns.keys() & {"colorRed", "colorGreen", "colorBlue"}:
        columns[name][is_color_invalid] = 0
    is_intensity_invalid = pop_invalid_mask("isIntensityInvalid")
    if (intensity := columns.get("intensity")) is not None and is_intensity_invalid.any():
        valid_values = intensity[~is_intensity_invalid]
        intensity[is_intensity_invalid] = np.median(valid_values) if len(valid_values) else 0
    rotation, translation = _read_e57_pose(header)
    return dict(zip("xyz", (xyz @ rotation.T + translation).T, strict=True)) | columns
