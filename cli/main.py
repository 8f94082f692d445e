"""The `panochange` command."""

import gc
import logging
import re
import sys
from importlib import import_module
from typing import Any

import click

from panochange import __version__
from panochange.errors import PanochangeError

# Each names a module of this package that defines a click command of the same name.
COMMANDS = (
    "demo",
    "detect",
    "figure",
    "project",
    "classify",
    "survey",
    "review",
    "evaluate",
    "train",
    "simulate",
)
# Python parameters whose option has another name.
_OPTION_BY_PARAMETER = {"output_directory": "--out", "output_path": "--out"}
# The messages of torch on a GPU, of torch on a CPU and of OpenCV, none of which is a MemoryError.
_ALLOCATION_FAILURE = re.compile("out of memory|can't allocate memory|Insufficient memory")


def _replace_parameter_names(message: str) -> str:
    """Replace each `parameter` in a message with the running command's option of that name."""
    context = click.get_current_context(silent=True)
    root = context and context.find_root()
    name = root and root.invoked_subcommand
    command = main.get_command(root, name) if root and name else None
    options = dict(_OPTION_BY_PARAMETER)
    for parameter in command.params if command else ():
        if isinstance(parameter, click.Option):
            options[str(parameter.name)] = max(parameter.opts, key=len)
            options |= {f"{parameter.name}=False": name for name in parameter.secondary_opts}
    return re.sub(r"`([\w=]+)`", lambda match: options.get(match[1], match[0]), message)


class _StderrHandler(logging.Handler):
    """Writes log records to the current `sys.stderr`, which a progress bar may have replaced."""

    def emit(self, record: logging.LogRecord) -> None:
        print(_replace_parameter_names(record.getMessage()), file=sys.stderr, flush=True)


_LOG_HANDLER = _StderrHandler()


class _LazyGroup(click.Group):
    """Imports a command only when it runs, and reports expected errors in one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return getattr(import_module(f".{cmd_name}", __package__), cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits silently, as a pipe into `head` expects
        except (PanochangeError, OSError) as error:
            message = _replace_parameter_names(" ".join(str(error).splitlines()))
            raise click.ClickException(message) from error
        except Exception as error:
            if not (isinstance(error, MemoryError) or _ALLOCATION_FAILURE.search(str(error))):
                raise
            raise click.ClickException(
                "out of memory; use a smaller input or --width, or on a GPU use --device cpu"
            ) from error


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="panochange")
def main() -> None:
    """Show what changed in a street between two visits, from panoramas or point clouds.

    \b
    Example:
      panochange detect before.jpg after.jpg
    """
    # Importing torch creates a million long-lived objects; collecting among them costs a second.
    gc.set_threshold(100_000, 50, 50)
    for package in ("panochange", "panochange_cli"):
        logging.getLogger(package).setLevel(logging.INFO)
        logging.getLogger(package).addHandler(_LOG_HANDLER)
