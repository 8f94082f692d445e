"""Transforming a table's coordinates to WGS 84, with checks that they mean what is assumed."""

import logging
from functools import cache
from pathlib import Path

import numpy as np
from pyproj import CRS
from pyproj.exceptions import ProjError
from scipy.spatial import KDTree

from ...errors import PanochangeError
from ...geometry.geodesy import WGS84, find_datum_crs, transform_to_wgs84

logger = logging.getLogger(__name__)

SWAPPED = "latitude and longitude seem to be swapped"
_AREA_MARGIN_DEG = 3
_UTM_LONGITUDE_MARGIN_DEG = 15  # Norway uses zone 33, of 12 to 18 E, from 4 to 31 E
_MAX_FRAME_SPACING_DEG = 0.01  # about 1 km
_KILOMETERS_PER_DEGREE = 111


def parse_crs(path: Path, crs: str) -> CRS:
    """Return the horizontal coordinate system that `crs` names for the table at `path`."""
    try:
        system = CRS.from_user_input(crs).to_2d()
        transform_to_wgs84(np.zeros((1, 2)), system)
    except ProjError as error:
        raise PanochangeError(
            f"{path}: {crs!r} is not a known coordinate system; give a code such as EPSG:32633"
        ) from error
    return system


def transform_datum(longitude: float, latitude: float, datum: str) -> tuple[float, float]:
    """Return the WGS 84 coordinates of a position on a datum with a name as in `GPSMapDatum`."""
    crs = _find_datum_crs_or_warn(datum)
    if crs == WGS84:
        return longitude, latitude
    [(longitude, latitude)] = transform_to_wgs84(np.array([[longitude, latitude]]), crs).tolist()
    return longitude, latitude


def check_degrees(path: Path, xy: np.ndarray, may_be_meters: bool) -> None:
    """Refuse coordinates (N, 2) without a stated system that are not longitude and latitude.

    Args:
        path: The table, for messages.
        xy: The coordinates.
        may_be_meters: Whether the columns are x and y, which can also be small local values.
    """
    x, y = np.median(np.abs(xy), axis=0)
    if may_be_meters and len(points := np.unique(xy, axis=0)) > 1:
        spacing_deg = np.median(KDTree(points).query(points, [2])[0])
        if spacing_deg > _MAX_FRAME_SPACING_DEG:
            raise build_missing_crs_error(
                path, f"would be {spacing_deg * _KILOMETERS_PER_DEGREE:,.0f} km apart as degrees"
            )
    if x <= 90 < y <= 180:
        raise PanochangeError(f"{path}: {SWAPPED}, as a latitude is at most 90; swap them")
    if x > 360 or y > 90:
        raise build_missing_crs_error(path, "are not degrees")


def build_missing_crs_error(path: Path, cause: str) -> PanochangeError:
    """Return the error for a table whose coordinates need a coordinate system."""
    return PanochangeError(
        f"{path}: its coordinates {cause}; name their system, as in `crs` EPSG:32633, or for "
        "local meters their origin, as in `crs` '+proj=aeqd +lat_0=52.37 +lon_0=4.89'"
    )


def check_area_of_use(path: Path, xy: np.ndarray, system: CRS) -> None:
    """Refuse coordinates (N, 2) whose median lies far outside the area of `system`."""
    west, south, east, north = (
        system.area_of_use.bounds if system.area_of_use else (-180, -90, 180, 90)
    )
    span_deg = east - west if east > west else east - west + 360
    margin_deg = _UTM_LONGITUDE_MARGIN_DEG if system.utm_zone else _AREA_MARGIN_DEG
    x, y = xy[np.argsort(xy[:, 0])[len(xy) // 2]].tolist()
    is_inside, is_inside_if_swapped = (
        (longitude - west + margin_deg) % 360 <= span_deg + 2 * margin_deg
        and max(-90, south - _AREA_MARGIN_DEG) <= latitude <= min(90, north + _AREA_MARGIN_DEG)
        for longitude, latitude in transform_to_wgs84(np.array([[x, y], [y, x]]), system).tolist()
    )
    if is_inside:
        return
    if is_inside_if_swapped:
        cause = SWAPPED if system.is_geographic else "x (east) and y (north) seem to be swapped"
        raise PanochangeError(f"{path}: {cause}; swap them")
    raise PanochangeError(f"{path}: lies outside the area of {system.name}; check `crs`")


@cache
def _find_datum_crs_or_warn(datum: str) -> str:
    crs = find_datum_crs(datum)
    if crs is None:
        logger.warning("GPSMapDatum %r is unknown; its positions are read as WGS 84", datum)
    return crs or WGS84
