"""Opening, decoding and encoding image files and masks."""

import io
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from ..errors import PanochangeError
from .atomic import StrPath

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp"),
    *(".heic", ".heif", ".avif"),
)
POLARITIES = ("white", "black")
MAX_PIXEL_COUNT = 300_000_000
_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "AVIF")
_PNG_BIT_DEPTH_OFFSET = 24
_IGNORE_VALUE = 255  # of segmentation masks whose classes are 0 and 1
_MIN_ONES_PER_IGNORED_PIXEL = 0.01
_MAX_UNAMBIGUOUS_WHITE_SHARE = 0.4
# Pillow's plugins and libheif report corrupt data with any of these.
_DECODING_ERRORS = (
    *(OSError, SyntaxError, ValueError, EOFError, TypeError, LookupError, RuntimeError),
    *(struct.error, cv2.error),
)


class GroundTruth(NamedTuple):
    """A decoded ground-truth mask.

    Attributes:
        changed: (H, W) bool. False wherever `valid` is False.
        valid: (H, W) bool; False where the mask has the ignore value.
    """

    changed: np.ndarray
    valid: np.ndarray


class _PillowOverrides:
    """Overrides two of Pillow's process-wide settings while any thread has an image open.

    Its pixel limit would reject large panoramas, and it warns about every corrupt EXIF tag.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open_count = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._open_count:
                self._saved_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
                warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.\w+Plugin")
                self._filter = warnings.filters[0]
            self._open_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._open_count -= 1
            if not self._open_count:
                Image.MAX_IMAGE_PIXELS = self._saved_limit
                with suppress(ValueError):
                    warnings.filters.remove(self._filter)  # type: ignore[attr-defined]


_PILLOW_OVERRIDES = _PillowOverrides()


@contextmanager
def open_image(path: StrPath) -> Iterator[Image.Image]:
    """Open an image file without decoding its pixels.

    Raises:
        PanochangeError: If the file is missing, too large or corrupt. Decoding errors inside the
            `with` block are translated too.
    """
    path = Path(path)
    if not path.is_file():
        cause = "is a directory; name an image" if path.is_dir() else "no such file; check the path"
        raise PanochangeError(f"{path}: {cause}")
    if not path.stat().st_size:
        raise PanochangeError(f"{path}: is empty; copy it again")
    try:
        with _PILLOW_OVERRIDES, Image.open(path, formats=_list_formats(path)) as image:
            if image.width * image.height > MAX_PIXEL_COUNT:
                raise PanochangeError(
                    f"{path}: has over {MAX_PIXEL_COUNT // 10**6} megapixels; export it smaller"
                )
            yield image
    except Image.UnidentifiedImageError as error:
        raise PanochangeError(
            f"{path}: is corrupt, or is not a JPEG, PNG, TIFF, WebP, BMP, HEIC or AVIF image; "
            "export it in one of these formats"
        ) from error
    except PermissionError as error:
        raise PanochangeError(f"{path}: is not readable; check its permissions") from error
    except _DECODING_ERRORS as error:
        cause = " ".join(str(error).split())
        raise PanochangeError(
            f"{path}: is truncated or corrupt ({cause}); copy it again"
        ) from error


def _list_formats(path: Path) -> tuple[str, ...]:
    """Return the Pillow formats to try. libheif is loaded only for an ISO base media file."""
    with path.open("rb") as file:
        if file.read(8)[4:] != b"ftyp":
            return _FORMATS
    import pi_heif

    pi_heif.register_heif_opener()
    return (*_FORMATS, "HEIF")


def get_oriented_shape(image: Image.Image) -> tuple[int, int]:
    """Return the (height, width) of an opened image after its EXIF orientation is applied."""
    is_transposed = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    # Pillow reports the oriented size of a TIFF from the start.
    return image.size if is_transposed and image.format != "TIFF" else image.size[::-1]


def decode_pixels(image: Image.Image) -> np.ndarray:
    """Decode an image at its full bit depth, and apply its EXIF orientation.

    Returns:
        (H, W, 3) RGB or (H, W, 4) RGBA as uint8 or uint16, or (H, W) as uint16 or float32.
    """
    if _has_16_bit_color(image):
        return _decode_16_bit_color(image)
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow's conversion would clip 16-bit gray, not scale it
        return np.asarray(image).clip(0, 65535).astype(np.uint16)
    mode = "F" if image.mode == "F" else "RGBA" if image.has_transparency_data else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _has_16_bit_color(image: Any) -> bool:
    """Return whether `image` is a file of whose samples Pillow would keep only the high bytes."""
    if not (getattr(image, "filename", "") and image.mode in ("RGB", "RGBA")):
        return False
    if image.format == "TIFF":
        return 16 in image.tag_v2.get(ExifTags.Base.BitsPerSample, ())
    if image.format != "PNG":
        return False
    with Path(image.filename).open("rb") as file:
        return file.read(_PNG_BIT_DEPTH_OFFSET + 1)[-1] == 16


def _decode_16_bit_color(image: Any) -> np.ndarray:
    data = np.fromfile(image.filename, np.uint8)
    # OpenCV applies the EXIF orientation in every mode but the one that keeps the alpha channel.
    flags = cv2.IMREAD_UNCHANGED if image.mode == "RGBA" else cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
    if (pixels := cv2.imdecode(data, flags)) is None:
        raise ValueError("the 16-bit samples cannot be decoded")
    return _swap_red_and_blue(pixels)


def _swap_red_and_blue(pixels: np.ndarray) -> np.ndarray:
    """Convert between RGB or RGBA and OpenCV's channel order. Gray is returned as it is."""
    if pixels.ndim == 2:
        return pixels
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR if pixels.shape[2] == 3 else cv2.COLOR_RGBA2BGRA)


def _decode_mask_values(path: StrPath) -> np.ndarray:
    """Return the (H, W) stored values of a mask; of a color image, the maximum of its channels."""
    with open_image(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode == "L" or image.mode.startswith(("I", "F")):
            return np.asarray(image)
        if image.mode == "1" and not image.has_transparency_data:
            return np.asarray(image.convert("L"))
        if image.mode == "P" and _has_ignore_value(indices := np.asarray(image)):
            return indices
        *channels, alpha = map(np.asarray, image.convert("RGBA").split())
    values = np.maximum.reduce(channels) * (alpha > 0)
    # Black paint on a transparent layer marks pixels by opacity alone.
    return values if values.any() or alpha.all() else (alpha > 0) * np.uint8(255)


def _has_ignore_value(values: np.ndarray) -> bool:
    """Return whether a mask consists of 0, 1 and 255, with both of the latter present.

    A few scattered ones are a resampling artifact in a mask of 0 and 255, and do not count.
    """
    is_one, is_ignored = values == 1, values == _IGNORE_VALUE
    if not (is_ignored.any() and (is_one | is_ignored | (values == 0)).all()):
        return False
    has_region = cv2.erode(is_one.view(np.uint8), np.ones((3, 3), np.uint8)).any()
    return bool(has_region or is_one.sum() > _MIN_ONES_PER_IGNORED_PIXEL * is_ignored.sum())


def _normalize_gray_levels(values: np.ndarray, graded: bool) -> np.ndarray:
    max_value = values.max()
    if values.dtype.kind == "f" or (max_value <= 1 and not graded):
        return values.astype(np.float32)
    white_levels = (255,) if values.itemsize == 1 else (65535,) if graded else (255, 65535)
    white_level = next((level for level in white_levels if max_value <= level), max_value)
    return np.divide(values, white_level, dtype=np.float32)


def read_gray_levels(path: StrPath, graded: bool = False) -> np.ndarray:
    """Read a mask or a score image as (H, W) float32, from 0 for black to 1 for white.

    Any saturated color counts as white, and so does black paint on a transparent layer.

    Args:
        path: The image file.
        graded: Whether the image is known to hold scores. If not, the ones of an image of zeros
            and ones are white.
    """
    return _normalize_gray_levels(_decode_mask_values(path), graded)


def read_mask(path: StrPath) -> np.ndarray:
    """Read a binary mask as (H, W) bool: True above half of its brightest value."""
    values = _decode_mask_values(path)
    return values > values.max() / 2


def read_ground_truth(
    path: StrPath, polarity: str = "white", has_ignore_value: bool | None = None
) -> GroundTruth:
    """Read a ground-truth mask.

    Args:
        path: The image file.
        polarity: The color of change, "white" or "black".
        has_ignore_value: Whether the classes are 0 and 1, and 255 means "ignore". By default this
            is inferred from the file, which is impossible if it has no ones; a dataset should
            pass True for all of its masks if `uses_ignore_value` is True for any.
    """
    check_polarity(polarity)
    values = _decode_mask_values(path)
    if _has_ignore_value(values) if has_ignore_value is None else has_ignore_value:
        white, valid = values == 1, values != _IGNORE_VALUE
    else:
        white, valid = _normalize_gray_levels(values, False) > 0.5, np.ones(values.shape, bool)
    return GroundTruth(white if polarity == "white" else ~white & valid, valid)


def uses_ignore_value(path: StrPath) -> bool:
    """Return whether a mask file has the classes 0 and 1, and 255 for "ignore"."""
    return _has_ignore_value(_decode_mask_values(path))


def check_polarity(polarity: str | None) -> None:
    """Raise PanochangeError unless `polarity` is None or one of POLARITIES."""
    if polarity not in (None, *POLARITIES):
        raise PanochangeError(f"`polarity` must be white or black, got {polarity!r}")


def resolve_polarity(
    polarity: str | None,
    white_share: float,
    path: StrPath,
    max_white_share: float = _MAX_UNAMBIGUOUS_WHITE_SHARE,
) -> str:
    """Return the color of change in ground-truth masks. Black is never assumed.

    Args:
        polarity: The user's choice, which is returned if it is not None.
        white_share: The share of the valid pixels that are white.
        path: The mask or its directory, for the error message.
        max_white_share: The share up to which white is assumed to mean change.

    Raises:
        PanochangeError: If `polarity` is None and `white_share` exceeds `max_white_share`.
    """
    check_polarity(polarity)
    if polarity is None and white_share > max_white_share:
        raise PanochangeError(
            f"{path}: is {white_share:.0%} white, so it is unclear which color is change; "
            "set `polarity` to white or black"
        )
    return polarity or "white"


def encode_image(pixels: np.ndarray, suffix: str, quality: int = 85, **options: Any) -> bytes:
    """Encode an image in memory.

    Args:
        pixels: (H, W) bool, which is stored as 0 and 255, or uint8 gray, RGB or RGBA.
        suffix: The file suffix that selects the format, such as ".png" or ".jpg".
        quality: The quality of a lossy format, from 1 to 100.
        options: Further arguments of Pillow's `Image.save`, such as `exif`.
    """
    pixels = pixels * np.uint8(255) if pixels.dtype == bool else pixels
    suffix = suffix.lower()
    if suffix == ".png" and not options:
        # OpenCV's run-length encoding is ten times faster on masks than Pillow's deflate.
        return cv2.imencode(suffix, _swap_red_and_blue(pixels))[1].tobytes()
    image_format = "JPEG" if suffix == ".jpg" else Image.registered_extensions()[suffix]
    Image.fromarray(pixels).save(buffer := io.BytesIO(), image_format, quality=quality, **options)
    return buffer.getvalue()


def write_image(path: StrPath, pixels: np.ndarray, quality: int = 85, **options: Any) -> None:
    """Write `encode_image`'s output in the format of `path`'s suffix. The write is not atomic.

    Unlike Pillow's own writer, which truncates a JPEG silently, this raises if the disk is full.
    """
    Path(path).write_bytes(encode_image(pixels, Path(path).suffix, quality, **options))
