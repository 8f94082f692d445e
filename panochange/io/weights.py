"""Weights files: safetensors, with versioned JSON metadata in the header."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from ..errors import PanochangeError
from .atomic import StrPath, write_file_atomically
from .versioning import check_format_version

if TYPE_CHECKING:
    import torch

# Version 2 files name an architecture that version 1 readers lack.
MAX_FORMAT_VERSION = 2


def save_weights(
    path: StrPath,
    tensors: Mapping[str, torch.Tensor],
    metadata: Mapping[str, Any],
    overwrite: bool = False,
) -> None:
    """Write tensors and their metadata atomically.

    Args:
        path: The file to write.
        tensors: The tensors by name, on any device.
        metadata: JSON values, including "method". "format_version" defaults to 1.
        overwrite: Whether an existing file may be replaced.
    """
    from safetensors.torch import save

    header = {"panochange": json.dumps({"format_version": 1, **metadata})}
    cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with write_file_atomically(path, overwrite) as temporary_path:
        temporary_path.write_bytes(save(cpu_tensors, header))


def read_weights_metadata(path: StrPath) -> dict[str, Any]:
    """Return the metadata of the weights file at `path`, without importing torch."""
    with _open_safetensors(path, "numpy") as file:
        metadata = json.loads(file.metadata()["panochange"])
        check_format_version(metadata, path, MAX_FORMAT_VERSION)
        return metadata


def load_weights(path: StrPath) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    """Return the tensors, on the CPU, and the metadata of the weights file at `path`."""
    metadata = read_weights_metadata(path)
    with _open_safetensors(path, "pt") as file:
        return {name: file.get_tensor(name) for name in file.keys()}, metadata  # noqa: SIM118


@contextmanager
def _open_safetensors(path: StrPath, framework: str) -> Iterator[Any]:
    try:
        with safe_open(path, framework) as file:
            yield file
    except FileNotFoundError as error:
        raise PanochangeError(f"{path}: no such file; check the path of the weights") from error
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise PanochangeError(
            f"{path}: is damaged, or not panochange weights; name a file that train wrote"
        ) from error
