"""The position, orientation and time in an image's EXIF and XMP metadata."""

import math
import re
from typing import Any

from PIL.ExifTags import GPS, IFD, Base
from PIL.Image import Image

from ...errors import PanochangeError
from ...io.images import open_image
from .coordinates import transform_datum
from .dates import parse_date, parse_timestamp
from .frames import DriveFrame, GpsFix, validate_position

_GPANO_POSE = re.compile(rb"Pose(Heading|Pitch|Roll)Degrees(?:\s*=\s*[\"']|>)\s*(-?\d+\.?\d*)")


def read_exif(frame: DriveFrame) -> DriveFrame:
    """Return the frame with the fix from its file's metadata, or with an error."""
    if frame.error:
        return frame
    try:
        with open_image(frame.path) as image:
            return frame._replace(fix=_parse_fix(image))
    except PanochangeError as error:
        return frame._replace(error=str(error))


def _parse_fix(image: Image) -> GpsFix:
    try:
        exif = image.getexif()
        gps, details = exif.get_ifd(IFD.GPSInfo), exif.get_ifd(IFD.Exif)
    except LookupError, ValueError, SyntaxError:  # Pillow's errors for tags of the wrong type
        return GpsFix(missing_reason="its EXIF is damaged")
    xmp = image.info.get("xmp") or b""
    pose = {
        axis: float(value)
        for axis, value in _GPANO_POSE.findall(xmp.encode() if isinstance(xmp, str) else xmp)
    }
    heading_deg, north = _parse_number(gps.get(GPS.GPSImgDirection)), "true"
    if math.isnan(heading_deg):
        heading_deg = pose.get(b"Heading", math.nan)
    elif _parse_initial(gps.get(GPS.GPSImgDirectionRef)) == "M":
        north = "magnetic"
    longitude, latitude, missing_reason = _parse_position(gps)
    height_m = _parse_number(gps.get(GPS.GPSAltitude))
    is_below_sea_level = gps.get(GPS.GPSAltitudeRef) in (1, b"\x01")
    timestamp, fraction, zone = (
        _parse_text(details.get(tag))
        for tag in (Base.DateTimeOriginal, Base.SubsecTimeOriginal, Base.OffsetTimeOriginal)
    )
    return GpsFix(
        longitude,
        latitude,
        heading_deg % 360 if abs(heading_deg) <= 360 and heading_deg != -1 else None,
        parse_date(timestamp or _parse_text(gps.get(GPS.GPSDateStamp))),
        north,
        missing_reason,
        height_m=None if math.isnan(height_m) else -height_m if is_below_sea_level else height_m,
        pitch_deg=pose.get(b"Pitch"),
        roll_deg=pose.get(b"Roll"),
        time_s=parse_timestamp(f"{timestamp}.{fraction or 0}{zone}") or parse_timestamp(timestamp),
    )


def _parse_position(gps: dict[int, Any]) -> tuple[float | None, float | None, str]:
    """Return the WGS 84 longitude and latitude, and the reason if there are none."""
    if _parse_initial(gps.get(GPS.GPSStatus)) == "V":
        return None, None, "its GPS receiver marked the position as void"
    description = "an incomplete GPS position" if GPS.GPSLatitude in gps else "no GPS position"
    longitude, latitude, missing_reason = validate_position(
        _parse_degrees(gps.get(GPS.GPSLongitude), gps.get(GPS.GPSLongitudeRef), "EW"),
        _parse_degrees(gps.get(GPS.GPSLatitude), gps.get(GPS.GPSLatitudeRef), "NS"),
        f"has {description} in its EXIF",
    )
    if longitude is None or latitude is None:
        return None, None, missing_reason
    return *transform_datum(longitude, latitude, _parse_text(gps.get(GPS.GPSMapDatum))), ""


def _parse_degrees(value: Any, reference: Any, hemispheres: str) -> float:
    """Convert degrees, minutes, seconds and a hemisphere. Some programs also add a sign."""
    degrees, *rest = map(_parse_number, value if isinstance(value, tuple) and value else [value])
    # Some cameras write decimal minutes, and 0/0 for the seconds.
    fraction = sum(part / 60**n for n, part in enumerate(rest[:2], 1) if not math.isnan(part))
    sign = dict(zip(hemispheres, (1, -1), strict=True)).get(_parse_initial(reference), math.nan)
    return degrees - abs(fraction) if degrees < 0 else sign * (degrees + fraction)


def _parse_number(value: Any) -> float:
    try:
        number = float(value)
    except TypeError, ValueError, ZeroDivisionError:
        return math.nan
    return number if math.isfinite(number) else math.nan


def _parse_text(value: Any) -> str:
    return (value.decode("latin-1") if isinstance(value, bytes) else str(value or "")).strip("\0 ")


def _parse_initial(value: Any) -> str:
    return _parse_text(value)[:1].upper()
