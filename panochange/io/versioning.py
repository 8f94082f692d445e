"""The format version check for every file that is read back."""

from collections.abc import Mapping
from typing import Any

from ..errors import PanochangeError
from .atomic import StrPath


def check_format_version(content: Mapping[str, Any], path: StrPath, max_version: int = 1) -> int:
    """Return the `format_version` of a parsed file.

    Args:
        content: The file's top-level mapping.
        path: The file, for the error message.
        max_version: The newest version that the caller can read.

    Raises:
        PanochangeError: If a later release wrote the file.
        KeyError: If `content` has no version.
    """
    if (version := content["format_version"]) > max_version:
        raise PanochangeError(
            f"{path}: has format version {version}, written by a newer panochange; upgrade it"
        )
    return version
