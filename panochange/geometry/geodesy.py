"""Conversions between WGS 84, Earth-centered coordinates, local meters and other systems.

Geographic coordinates are float64 arrays (N, 2) of longitude and latitude in degrees.
"""

import re
from functools import cache

import numpy as np
from pyproj import CRS, Geod, Transformer
from pyproj.database import query_crs_info
from pyproj.enums import PJType

type Origin = tuple[float, float]

WGS84 = "EPSG:4326"
_ELLIPSOID = Geod(ellps="WGS84")


def convert_to_ecef(degrees: np.ndarray) -> np.ndarray:
    """Return the Earth-centered points (N, 3), in meters, of coordinates (N, 2) on the ellipsoid.

    Distances between them have no discontinuity at the antimeridian or the poles.
    """
    longitude, latitude = np.radians(degrees).T
    normal_radius_m = _ELLIPSOID.a / np.sqrt(1 - _ELLIPSOID.es * np.sin(latitude) ** 2)
    axis_distance_m = normal_radius_m * np.cos(latitude)
    z = normal_radius_m * (1 - _ELLIPSOID.es) * np.sin(latitude)
    return np.c_[axis_distance_m * np.cos(longitude), axis_distance_m * np.sin(longitude), z]


def find_local_origin(degrees: np.ndarray) -> Origin:
    """Return the coordinates with the median latitude among those (N, 2) that are not NaN."""
    known = degrees[np.isfinite(degrees).all(axis=1)]
    longitude, latitude = known[np.argsort(known[:, 1])[len(known) // 2]].tolist()
    return longitude, latitude


def convert_to_local(degrees: np.ndarray, origin: Origin | None = None) -> np.ndarray:
    """Return meters east and north (N, 2) in the azimuthal equidistant projection.

    Args:
        degrees: (N, 2) coordinates. NaN stays NaN.
        origin: The projection's center; by default `find_local_origin(degrees)`. At middle
            latitudes its north differs from true north by 0.1 degrees 10 km east of it.
    """
    origins = np.broadcast_to(origin or find_local_origin(degrees), degrees.shape)
    # Lists, because pyproj treats an array of one value as a scalar.
    azimuth_deg, _, distance_m = _ELLIPSOID.inv(*origins.T.tolist(), *degrees.T.tolist())
    azimuth = np.radians(azimuth_deg)
    return np.c_[distance_m * np.sin(azimuth), distance_m * np.cos(azimuth)]


def convert_from_local(points_m: np.ndarray, origin: Origin) -> np.ndarray:
    """Return the coordinates (N, 2) of points (N, 2 or 3); the inverse of `convert_to_local`."""
    east_m, north_m = points_m[:, :2].T
    longitudes, latitudes = ([value] * len(points_m) for value in origin)
    azimuth_deg, distance_m = np.degrees(np.arctan2(east_m, north_m)), np.hypot(east_m, north_m)
    result = _ELLIPSOID.fwd(longitudes, latitudes, azimuth_deg.tolist(), distance_m.tolist())
    return np.array(result[:2]).T


def compute_azimuths(start_degrees: np.ndarray, end_degrees: np.ndarray) -> np.ndarray:
    """Return the degrees (N,) clockwise from true north from each start (N, 2) to its end."""
    return np.array(_ELLIPSOID.inv(*start_degrees.T.tolist(), *end_degrees.T.tolist())[0])


def transform_to_wgs84(xy: np.ndarray, crs: CRS | str) -> np.ndarray:
    """Return the coordinates (N, 2) of eastings and northings (N, 2) in the units of `crs`."""
    return np.array(_create_transformer(crs).transform(*xy.T.tolist())).T


def find_datum_crs(name: str) -> str | None:
    """Return the code of a geographic system that has a name such as "TOKYO" or "NAD-27"."""
    key = _normalize_datum_name(name)
    return WGS84 if key in ("", "wgs84", "wgs1984") else _list_geographic_systems().get(key)


@cache
def _create_transformer(crs: CRS | str) -> Transformer:
    return Transformer.from_crs(crs, WGS84, always_xy=True)


@cache
def _list_geographic_systems() -> dict[str, str]:
    systems = query_crs_info("EPSG", [PJType.GEOGRAPHIC_2D_CRS])
    return {_normalize_datum_name(system.name): f"EPSG:{system.code}" for system in systems}


def _normalize_datum_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
