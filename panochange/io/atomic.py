"""Atomic writes, and the one rule for replacing or deleting output.

The rule: an input is never replaced or deleted; nothing else is without `overwrite`; and with
`overwrite`, only files that the command itself could have written are.
"""

import itertools
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path

from ..errors import PanochangeError

StrPath = str | PathLike[str]


def check_output_path(
    path: StrPath, overwrite: bool = False, inputs: Iterable[StrPath] = ()
) -> None:
    """Check that a file may be written. Call it before long computations, to fail early.

    Args:
        path: The file to write.
        overwrite: Whether an existing file may be replaced.
        inputs: Files that must not be replaced.

    Raises:
        PanochangeError: If `path` is one of `inputs`, or exists and `overwrite` is False.
    """
    path = Path(path)
    if not path.exists():
        return
    if _is_input(path, inputs):
        raise PanochangeError(
            f"{path}: is an input, which is never replaced; choose another `output_path`"
        )
    if not overwrite:
        raise PanochangeError(
            f"{path}: already exists; choose another `output_path`, or set `overwrite`"
        )


def find_unused_directory(name: StrPath) -> Path:
    """Return the first of `name`, `name-2`, `name-3`, ... that does not exist."""
    numbered = (Path(f"{name}-{index}") for index in itertools.count(2))
    return next(path for path in itertools.chain([Path(name)], numbered) if not path.exists())


@contextmanager
def write_file_atomically(
    path: StrPath, overwrite: bool = False, inputs: Iterable[StrPath] = ()
) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which is renamed to `path` on success.

    Args:
        path: The file to write. Its parent directories are created.
        overwrite: Whether an existing file may be replaced.
        inputs: Files that must not be replaced.
    """
    path = Path(path)
    if path.is_dir():
        raise PanochangeError(f"{path}: is a directory, not a file; choose another `output_path`")
    check_output_path(path, overwrite, inputs)
    temporary_path = path.with_name(_create_temporary_name() + path.suffix)
    with _translate_write_errors(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary_path
            temporary_path.replace(path)
        finally:
            with suppress(OSError):
                temporary_path.unlink()


@contextmanager
def write_directory_atomically(
    path: StrPath,
    overwrite: bool = False,
    inputs: Iterable[StrPath] = (),
    output_patterns: Iterable[str] = (),
) -> Iterator[Path]:
    """Yield a temporary directory whose files are moved to `path` on success.

    Args:
        path: The output directory. It may exist and hold other files, which are kept.
        overwrite: Whether existing files may be replaced, and stale outputs deleted.
        inputs: Files that must be neither replaced nor deleted.
        output_patterns: Glob patterns, relative to `path`, of every file that the caller can write
            under any options. With `overwrite`, matching files that this run did not write are
            stale outputs of an earlier run, and are deleted after the new files are in place.
    """
    path, inputs = Path(path), tuple(inputs)
    if path.is_file():
        raise PanochangeError(
            f"{path}: is a file, not a directory; choose another `output_directory`"
        )
    temporary_path = (path if path.is_dir() else path.parent) / _create_temporary_name()
    with _translate_write_errors(path):
        try:
            temporary_path.mkdir(parents=True)
            yield temporary_path
            if not path.exists():
                temporary_path.rename(path)
                return
            sources = [source for source in temporary_path.rglob("*") if source.is_file()]
            targets = [path / source.relative_to(temporary_path) for source in sources]
            for target in targets:
                check_output_path(target, overwrite, inputs)
            for source, target in zip(sources, targets, strict=True):
                target.parent.mkdir(parents=True, exist_ok=True)
                source.replace(target)
            for pattern in output_patterns if overwrite else ():
                for stale_path in set(path.glob(pattern)).difference(targets):
                    if stale_path.is_file() and not _is_input(stale_path, inputs):
                        stale_path.unlink()
        finally:
            shutil.rmtree(temporary_path, ignore_errors=True)


def _is_input(path: Path, inputs: Iterable[StrPath]) -> bool:
    return any(Path(source).exists() and path.samefile(source) for source in inputs)


def _create_temporary_name() -> str:
    return f".draft-{uuid.uuid4().hex[:12]}"


@contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PanochangeError(
            f"{path}: cannot be written ({error.strerror or error}); "
            "free some space or choose another `output_path`"
        ) from error
