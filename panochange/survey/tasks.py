"""Runs independent tasks in threads, or on a Dask cluster whose workers share the file system."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import batched
from typing import TYPE_CHECKING

from ..errors import PanochangeError

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger(__name__)

WORKER_DIED = "its worker process died; give the workers more memory"
_CONNECT_TIMEOUT_S = 10
_MIN_BATCHES_PER_THREAD = 4


def run_tasks[Task, Result](
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    client: Client | None = None,
    thread_count: int = 1,
    batch_size: int = 1,
) -> Iterator[tuple[Task, Result | None]]:
    """Yield each task with its result; on a cluster, in the order of completion.

    Args:
        function: Picklable and idempotent, since a task is repeated if its worker is lost. An
            exception that it raises ends the run.
        tasks: The picklable arguments.
        client: The cluster from `connect_to_scheduler`, or None to run in this process.
        thread_count: The number of local threads. At most as many results wait in memory.
        batch_size: The maximum number of consecutive tasks that one worker runs in sequence.

    Yields:
        A task and its result, which is None if the task kills its workers (`WORKER_DIED`).
    """
    if client is not None:
        yield from _run_on_cluster(function, tasks, client, batch_size)
    elif thread_count == 1:  # in the calling thread, where Ctrl-C interrupts a long task
        yield from zip(tasks, map(function, tasks), strict=True)
    else:
        yield from zip(tasks, map_in_threads(function, tasks, thread_count), strict=True)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Iterator[Result]:
    """Yield `function` of each item in order, reading at most `thread_count` items ahead."""
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, items, buffersize=thread_count)


@contextmanager
def connect_to_scheduler(address: str | None) -> Iterator[Client | None]:
    """Connect to a running Dask scheduler, or yield None without `address`. Opens no port."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise PanochangeError(
            "`scheduler` needs Dask; install panochange with its extra [cluster]"
        ) from error
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise PanochangeError(
            f"{address}: no Dask scheduler answers there; start one, or correct `scheduler`"
        ) from error
    with client:
        yield client


def _run_on_cluster[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], client: Client, batch_size: int
) -> Iterator[tuple[Task, Result | None]]:
    """Run all batches, and then repeat one at a time the tasks of those that Dask gave up on.

    Dask attributes a worker's death to every task that was assigned to that worker, so only a
    task that also kills workers when it runs alone is at fault.
    """
    # Several batches per thread keep all workers busy until the end.
    balanced_size = len(tasks) // (_MIN_BATCHES_PER_THREAD * (sum(client.nthreads().values()) or 1))
    batches = list(batched(tasks, max(1, min(batch_size, balanced_size)), strict=False))
    suspects: list[Task] = []
    for batch, results in _run_batches(function, batches, client):
        if results is None:
            suspects += batch
        else:
            yield from zip(batch, results, strict=True)
    for task in suspects:
        [(_, results)] = _run_batches(function, [(task,)], client)
        yield task, results[0] if results else None


def _run_batches[Task, Result](
    function: Callable[[Task], Result], batches: list[tuple[Task, ...]], client: Client
) -> Iterator[tuple[tuple[Task, ...], list[Result] | None]]:
    from distributed import KilledWorker, as_completed
    from distributed.comm import CommClosedError

    if batches and not client.nthreads():
        logger.info("The cluster has no workers; waiting for them.")
    # Not pure: Dask would reuse the result for equal arguments, though files may have changed.
    futures = client.map(partial(_run_batch, function), batches, pure=False)
    pending = dict(zip(futures, batches, strict=True))
    for future in as_completed(pending, loop=client.loop):
        try:
            results = future.result()
        except KilledWorker:
            results = None
        except (CancelledError, CommClosedError) as error:
            raise PanochangeError("the scheduler was lost; run the same command again") from error
        yield pending.pop(future), results
        future.release()


def _run_batch[Task, Result](
    function: Callable[[Task], Result], batch: tuple[Task, ...]
) -> list[Result]:
    return [function(task) for task in batch]
