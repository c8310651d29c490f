"""Run one function on the workers of a Dask cluster, as the ranks of one job."""

import secrets
import socket
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from urllib.parse import urlsplit

import distributed

from ._comm import connect
from ._errors import Error, InvalidError, PeerLostError

__all__ = ["run"]

T = TypeVar("T")

_GRACE = 10  # seconds for the rank at fault to hand in its own exception


def run(
    client: distributed.Client,
    function: Callable[..., T],
    *each: Sequence[Any],
    workers: Sequence[str] | None = None,
    **settings: object,
) -> list[T]:
    """Call `function(comm, ...)` once on each worker, and return the results in rank order.

    As with `map`, rank r also gets item r of each sequence, which may be a Dask future. `workers` lists the workers'
    addresses in rank order, and defaults to all. `settings` are those of `fedcomm.connect`, and the communicator
    defaults to tcp. If the job fails, this raises the first cause, with a note that names its rank and worker.
    """
    known = sorted(client.nthreads())
    workers = known if workers is None else list(workers)
    if not workers:
        raise InvalidError("there are no workers; call client.wait_for_workers(n) first")
    if len(set(workers) & set(known)) != len(workers):
        raise InvalidError(f"workers is {workers}; list addresses of this cluster's workers, each once: {known}")
    for items in each:
        if len(items) != len(workers):
            raise InvalidError(f"got {len(items)} items for {len(workers)} workers; give one for each")

    ours = {"communicator": "tcp"}
    if str(settings.get("communicator")).lower() != "federated":  # there, an address would replace the roster's hub
        ours |= {"address": _address(client, workers[0]), "token": secrets.token_hex(32)}
    job = f"fedcomm-{secrets.token_hex(8)}"
    futures = [
        client.submit(
            _rank,
            function,
            ours | settings | {"rank": rank, "world_size": len(workers)},
            *(items[rank] for items in each),
            key=(job, rank),
            workers=[worker],
            retries=0,
        )
        for rank, worker in enumerate(workers)
    ]
    try:
        _await(client, futures, workers)
        return list(client.gather(futures))
    finally:
        client.cancel(futures)  # or Dask would run a lost worker's rank again, alone


def _address(client: distributed.Client, worker: str) -> str:
    url = urlsplit(worker)
    host = url.hostname if url.hostname and url.scheme != "inproc" else "127.0.0.1"
    port = client.run(_free_port, host, workers=[worker])[worker]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _free_port(host: str) -> int:
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


def _rank(function: Callable[..., T], settings: dict[str, object], *arguments: object) -> T:
    # Two jobs that each held one worker's only thread would wait for each other.
    distributed.secede()
    with connect(**settings) as comm:
        return function(comm, *arguments)


def _await(client: distributed.Client, futures: list[Any], workers: list[str]) -> None:
    """Return once all ranks have finished, or raise the first cause of failure."""
    failures: dict[int, BaseException] = {}  # in the order seen
    deadline = float("inf")
    while True:
        time.sleep(0.1)  # no future ends when its worker leaves, so there is nothing to wait on
        alive = client.nthreads()
        for rank, future in enumerate(futures):
            if future.status == "error":
                failures.setdefault(rank, future.exception())
            elif future.cancelled() or workers[rank] not in alive:
                lost = f"rank {rank} has left the Dask cluster; see why in its worker's log, then run the job again"
                failures.setdefault(rank, PeerLostError(lost, rank))
        if not failures:
            if all(future.status == "finished" for future in futures):
                return
            continue
        deadline = min(deadline, time.monotonic() + _GRACE)
        rank, first = next(iter(failures.items()))
        named = first.rank if isinstance(first, Error) else None
        blamed = named if named is not None and named in range(len(futures)) else rank
        if blamed in failures:
            rank = blamed
        elif not futures[blamed].done() and time.monotonic() < deadline:
            continue
        failures[rank].add_note(f"on rank {rank}, the Dask worker {workers[rank]}")
        raise failures[rank]
