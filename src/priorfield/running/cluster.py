"""Running blocks on the workers of a `dask.distributed` cluster."""

import collections
import itertools
import logging
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from priorfield.images.volume import Mapper
from priorfield.support.extras import require
from priorfield.support.threads import using_threads

_PATIENCE = 5  # seconds
_WORKER_PATIENCE = 6  # times that; a worker takes a while to start, or to start again


def _same(work: Any) -> Any:
    return work


def _on_one_thread(work: Callable[[Any], Any], item: Any) -> Any:
    """A worker runs as many tasks at once as it has threads."""
    with using_threads(1):
        return work(item)


class _Cluster:
    """A client whose every wait ends, even if the scheduler or the last worker is lost."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address

    def threads(self) -> dict[str, int]:
        """Of each worker, once there is one."""
        deadline = time.monotonic() + _WORKER_PATIENCE * _PATIENCE
        while not (threads := self._ask_threads()):
            if time.monotonic() > deadline:
                raise ConnectionError(
                    f"the scheduler at {self._address} has no workers; run `dask worker`"
                )
            time.sleep(_PATIENCE / 20)
        return threads

    def _ask_threads(self) -> dict[str, int]:
        client, seconds = self._client, _WORKER_PATIENCE * _PATIENCE
        with suppress(Exception):  # a closing client raises many kinds
            if client.status == "running":
                return client.sync(client.scheduler.ncores, callback_timeout=seconds)
        raise ConnectionError(f"the Dask scheduler at {self._address} was lost")

    def _result(self, future: Any) -> Any:
        from distributed import KilledWorker

        outcome: Future[Any] = Future()

        def fetch() -> None:
            try:
                outcome.set_result(future.result())
            except BaseException as error:
                outcome.set_exception(error)

        # Dask's own timeout leaves a task behind, which logs a traceback when the client closes.
        threading.Thread(target=fetch, daemon=True).start()
        while not wait([outcome], _PATIENCE).done:
            self.threads()
        try:
            return outcome.result()
        except KilledWorker:
            raise ConnectionError(
                "the Dask workers died on one block, perhaps for lack of memory; lower --memory"
            ) from None
        except CancelledError:
            raise ConnectionError(f"the Dask scheduler at {self._address} was lost") from None

    def map(self, work: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        try:
            yield from self._map(work, items)
        except Exception:
            self._ask_threads()  # its loss is the cause of whatever else went wrong
            raise

    def _map(self, work: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        client = self._client
        # As a task and not as scattered data, so that the scheduler can replace a worker's loss.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            shared = client.submit(_same, work, pure=False)
        # A task goes where its input is, so each thread of each worker gets a copy.
        threads = itertools.zip_longest(*([name] * n for name, n in self.threads().items()))
        copies = [
            client.submit(_same, shared, workers=[name], allow_other_workers=True, pure=False)
            for name in itertools.chain(*threads)
            if name
        ]
        waiting: collections.deque[Any] = collections.deque()
        for item, own in zip(items, itertools.cycle(copies)):
            waiting.append(client.submit(_on_one_thread, own, item, pure=False))
            if len(waiting) > 2 * len(copies):
                yield self._result(waiting.popleft())
        while waiting:
            yield self._result(waiting.popleft())


@contextmanager
def _quiet(name: str) -> Iterator[None]:
    """Dask logs a traceback for each broken connection, of which we give the cause in a line."""
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        logger.setLevel(level)


@contextmanager
def cluster_mapper(address: str | None) -> Iterator[Mapper]:
    """`map`, on the cluster whose scheduler is at `address`, or here if that is `None`."""
    if address is None:
        yield map
        return
    distributed = require("distributed", "dask", "--scheduler")
    with ExitStack() as stack:
        for name in (
            "distributed",
            "distributed.client",
            "tornado",
            "tornado.application",
            "asyncio",
        ):
            stack.enter_context(_quiet(name))
        try:
            client = distributed.Client(address, timeout=_PATIENCE, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ConnectionError(
                f"no Dask scheduler answers at {address}; start one with `dask scheduler` and "
                "`dask worker ADDRESS`, check the address, or leave out --scheduler"
            ) from error
        try:
            cluster = _Cluster(client, address)
            cluster.threads()
            yield cluster.map
        finally:
            with suppress(Exception):
                client.close(timeout=_PATIENCE)
