"""Coordinate reference systems: their units, and whether two are equivalent."""

import re
from typing import TYPE_CHECKING

from ..errors import PanochangeError

if TYPE_CHECKING:
    from pyproj import CRS

_ELLIPSOIDAL = "ellipsoidal height"


class UnprojectedCloudError(PanochangeError):
    """The coordinates are geographic or geocentric."""

    def __init__(self, name: object, description: str = "in degrees", alternative: str = ""):
        super().__init__(
            f"{name}: has coordinates {description}; transform it to a projected system first, "
            f"for example with pdal translate{alternative}"
        )


def parse_crs(crs: CRS | str | None) -> CRS | None:
    """Return the system that a user named, such as "EPSG:32610". None stays None."""
    if crs is None:
        return None
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    try:
        return CRS.from_user_input(crs)
    except CRSError as error:
        raise PanochangeError(f"`crs` must be a code such as EPSG:32610; got {crs!r}") from error


def get_axis_units_m(crs: CRS | None, name: object) -> tuple[float | None, float | None]:
    """Return the horizontal and the vertical unit in meters, each None if `crs` omits it.

    Args:
        crs: The system of a cloud.
        name: The cloud's name, for the error message.

    Raises:
        UnprojectedCloudError: If the system is geographic or geocentric.
    """
    if crs is None:
        return None, None
    if crs.is_geographic:
        raise UnprojectedCloudError(name)
    if crs.is_geocentric:
        raise UnprojectedCloudError(name, "relative to the Earth's center")
    units = {axis.direction == "up": axis.unit_conversion_factor for axis in crs.axis_info}
    return units.get(False), units.get(True)


def check_same_crs(crs0: CRS | None, crs1: CRS | None, name0: object, name1: object) -> None:
    """Reject two systems that differ in a component, horizontal or vertical, that both define.

    Vertical components are compared by datum, since heights are converted to meters on reading.

    Args:
        crs0: The first system, or None if unknown.
        crs1: The second system, or None if unknown.
        name0: The source of `crs0`, for the error message.
        name1: The source of `crs1`.
    """
    if crs0 is None or crs1 is None or crs0 == crs1:
        return
    (horizontal0, datum0), (horizontal1, datum1) = _split_crs(crs0), _split_crs(crs1)
    if horizontal0 and horizontal1 and not _is_equivalent(horizontal0, horizontal1):
        difference = f"reference systems, {horizontal0.name} and {horizontal1.name}"
    elif datum0 and datum1 and _normalize_name(datum0) != _normalize_name(datum1):
        difference = f"vertical reference systems, {datum0} and {datum1}"
    else:
        return
    raise PanochangeError(
        f"{name0} and {name1} state different {difference}; "
        "transform one into the other's, for example with pdal translate"
    )


def _is_equivalent(crs0: CRS, crs1: CRS) -> bool:
    return crs0.equals(crs1, ignore_axis_order=True) or (crs0.to_epsg() or 0) == crs1.to_epsg()


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _split_crs(crs: CRS) -> tuple[CRS | None, str | None]:
    """Return the 2-D horizontal system and the name of the vertical datum, where defined."""
    horizontal, datum_name = None, None
    for component in crs.sub_crs_list or [crs]:
        component = component.source_crs or component if component.is_bound else component
        if component.is_vertical:
            datum_name = _get_vertical_datum_name(component)
        elif len(component.axis_info) == 3 and component.is_projected:
            horizontal, datum_name = component.to_2d(), _ELLIPSOIDAL
        else:
            horizontal = component
    return horizontal, datum_name


def _get_vertical_datum_name(crs: CRS) -> str | None:
    """Return the EPSG name where the system has a code, since writers spell datums differently."""
    datum = (crs.from_epsg(code) if (code := crs.to_epsg()) else crs).datum
    if datum is None or re.search("unknown|unspecified", datum.name, re.IGNORECASE):
        return None
    return _ELLIPSOIDAL if "ellipsoid" in datum.name.lower() else datum.name
