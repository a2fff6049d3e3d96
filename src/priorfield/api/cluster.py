"""Running blocks on the workers of a `dask.distributed` cluster."""

import collections
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from priorfield.extras import require
from priorfield.threads import using_threads
from priorfield.volume import Mapper

_PATIENCE = 5  # seconds


def _same(work: Any) -> Any:
    return work


def _on_one_thread(work: Callable[[Any], Any], item: Any) -> Any:
    """A worker runs as many tasks at once as it has threads."""
    with using_threads(1):
        return work(item)


@contextmanager
def cluster_mapper(address: str | None) -> Iterator[Mapper]:
    """`map`, on the cluster whose scheduler is at `address`, or here if that is `None`."""
    if address is None:
        yield map
        return
    distributed = require("distributed", "dask", "--scheduler")
    try:
        client = distributed.Client(address, timeout=_PATIENCE, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(
            f"no Dask scheduler answers at {address}; start one with `dask scheduler` and "
            "`dask worker ADDRESS`, check the address, or leave out --scheduler"
        ) from error

    def mapper(work: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        # As a task and not as scattered data, so that the scheduler can replace a worker's loss.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            shared = client.submit(_same, work, pure=False)
        # A task goes where its input is, so each thread of each worker gets a copy.
        threads = itertools.zip_longest(*([name] * n for name, n in client.nthreads().items()))
        copies = [
            client.submit(_same, shared, workers=[name], allow_other_workers=True, pure=False)
            for name in itertools.chain(*threads)
            if name
        ] or [shared]
        waiting: collections.deque[Any] = collections.deque()
        for item, own in zip(items, itertools.cycle(copies)):
            waiting.append(client.submit(_on_one_thread, own, item, pure=False))
            if len(waiting) > 2 * len(copies):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()

    with client:
        if not client.nthreads():
            warnings.warn(f"waiting {6 * _PATIENCE} seconds for a worker", stacklevel=1)
        try:
            client.wait_for_workers(1, timeout=6 * _PATIENCE)
        except TimeoutError:
            raise ConnectionError(
                f"the scheduler at {address} has no workers; start some with `dask worker`"
            ) from None
        yield mapper
