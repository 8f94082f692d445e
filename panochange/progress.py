"""Progress reporting: a bar on a terminal, and log records otherwise."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator, Sized

logger = logging.getLogger(__name__)

_LOG_INTERVAL_S = 15


def track_progress[Item](
    items: Iterable[Item], description: str, total: int | None = None
) -> Iterator[Item]:
    """Yield the items while reporting the count and the remaining time on standard error.

    Args:
        items: The items to iterate over.
        description: The label of the bar or the log record.
        total: The item count, if `items` has no length.
    """
    if total is None and isinstance(items, Sized):
        total = len(items)
    if sys.stderr.isatty():
        from rich import progress
        from rich.console import Console

        columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
        with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            yield from bar.track(items, total, description=description)
        return
    start_time = last_log_time = time.monotonic()
    for count, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if now - last_log_time >= _LOG_INTERVAL_S:
            last_log_time = now
            remaining_s = (now - start_time) * ((total or count) - count) / count
            suffix = f"/{total}, {remaining_s:.0f} s left" if total else ""
            logger.info("%s: %d%s", description, count, suffix)
