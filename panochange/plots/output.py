"""Saving figures to files, without pyplot or a display."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import PanochangeError
from ..io.atomic import StrPath, write_file_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PNG_SOFTWARE = "panochange"  # the Software tag, which identifies a figure of an earlier run
# Dates are omitted, so that equal figures give identical files.
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "png": {"pil_kwargs": {"compress_level": 1}, "metadata": {"Software": PNG_SOFTWARE}},
    "pdf": {"metadata": {"CreationDate": None}},
    "svg": {"metadata": {"Date": None}},
}
_RC_PARAMS: dict[Any, Any] = {
    "pdf.fonttype": 42,  # publishers reject the default, Type 3
    "svg.hashsalt": "panochange",
    "svg.image_inline": True,
    "savefig.bbox": "standard",
}


def save_figure(
    figure: Figure, path: StrPath, overwrite: bool = False, inputs: Iterable[StrPath] = ()
) -> None:
    """Write a figure atomically.

    Args:
        figure: The figure.
        path: A file name that ends in .png, .pdf or .svg.
        overwrite: Whether an existing file may be replaced.
        inputs: Files that are never replaced.
    """
    import matplotlib

    file_format = Path(path).suffix.lower().removeprefix(".")
    if file_format not in _SAVE_OPTIONS:
        raise PanochangeError(f"{path}: a figure's name must end in .png, .pdf or .svg")
    options = _SAVE_OPTIONS[file_format]
    with (
        write_file_atomically(path, overwrite, inputs) as temporary_path,
        matplotlib.rc_context(_RC_PARAMS),
    ):
        figure.savefig(
            temporary_path, format=file_format, dpi="figure", facecolor="white", **options
        )
