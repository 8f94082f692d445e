"""The errors and size checks that the readers of all formats share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from ...errors import PanochangeError

# The peak memory of `detect` per point of one cloud, when both clouds have the same size.
_PEAK_BYTES_PER_POINT = 300
MAX_LOADED_POINTS = min(200_000_000, psutil.virtual_memory().total // _PEAK_BYTES_PER_POINT)
MAX_STREAMED_POINTS = 2_000_000_000  # point indices are int32


class EmptyCloudError(PanochangeError):
    """A cloud has no usable points."""

    def __init__(self, name: object, qualifier: str = "") -> None:
        super().__init__(f"{name}: has no points{qualifier}; export the cloud again")


class CorruptFileError(PanochangeError):
    """A file does not conform to its format."""

    def __init__(self, path: object, cause: str) -> None:
        super().__init__(f"{path}: is truncated or damaged ({cause}); copy or export it again")


def check_point_limit(path: object, point_count: int, is_streamed: bool = False) -> None:
    """Reject a cloud by the point count in its header, before it exhausts memory."""
    limit = MAX_STREAMED_POINTS if is_streamed else MAX_LOADED_POINTS
    if point_count > limit:
        remedy = "split it" if is_streamed else "run survey on it as LAS or LAZ, which is streamed"
        raise PanochangeError(
            f"{path}: has {point_count:,} points, and the limit is {limit:,}"
            f"{'' if is_streamed else ' in the memory of this machine'}; {remedy}, "
            "or export it again if it is damaged"
        )


def check_point_count(path: Path, actual_count: int, declared_count: int) -> None:
    """Reject a file that contains fewer points than its header declares."""
    if actual_count < declared_count:
        raise CorruptFileError(path, f"it holds {actual_count:,} of its {declared_count:,} points")


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert any exception that a format library raises for `path` to a `PanochangeError`."""
    if not path.exists():
        raise PanochangeError(f"{path}: no such file or directory; check the name")
    if not path.stat().st_size:
        raise PanochangeError(f"{path}: is empty; copy or export it again")
    try:
        yield
    except PanochangeError, KeyboardInterrupt, GeneratorExit, SystemExit:
        raise
    except ImportError as error:
        raise PanochangeError(
            f"{path}: this format needs {error.name}; pip install 'panochange[formats]'"
        ) from error
    except PermissionError as error:
        raise PanochangeError(f"{path}: is not readable; check its permissions") from error
    except MemoryError as error:
        raise PanochangeError(f"{path}: is damaged, or too large for memory; split it") from error
    except BaseException as error:  # a Rust panic in the LAZ decoder is not an Exception
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise CorruptFileError(path, ascii(cause[:100])[1:-1]) from error
