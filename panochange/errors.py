"""The exception that invalid input raises."""

import re


class PanochangeError(Exception):
    """Invalid input. The message is one line that names the file, the cause and the remedy.

    A message names Python parameters in backticks, as in "set `overwrite`". The command line
    replaces each with the corresponding option.
    """

    def __reduce__(self) -> tuple[object, ...]:
        # Bypasses a subclass's __init__, so that the error survives the trip from a Dask worker.
        return type(self).__new__, (type(self), *self.args), self.__dict__

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the Python parameters that the message refers to."""
        return tuple(re.findall(r"`(\w+)`", str(self)))
