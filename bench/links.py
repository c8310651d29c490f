"""Simulated wide-area links on loopback, by the relay that `make bin/relay` builds."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from common import ROOT


@dataclass
class Link:
    """A running relay. Clients dial `address` in place of the server's."""

    address: str
    _requests: IO[str]
    _replies: IO[str]

    def counts(self) -> dict[str, int]:
        """Return the totals so far: bytes `up` and `down`, and `connections`."""
        print(file=self._requests, flush=True)
        counts: dict[str, int] = json.loads(self._replies.readline())
        return counts


@contextmanager
def link(server: str, round_trip_ms: float = 40, mbit: float = 100, shared: bool = True) -> Iterator[Link]:
    """Put a link in front of the server at HOST:PORT, which may start later.

    The rate holds each way, and 0 is no limit. Start one link for each party: all
    its connections then share the rate. With `shared=False`, each has its own.
    """
    flags = [f"-round-trip={round_trip_ms}ms", f"-rate={mbit * 1e6}", f"-shared={shared}"]
    command = [str(ROOT / "bin" / "relay"), *flags, server]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdin and process.stdout
        address = process.stdout.readline().strip()
        if not address:
            raise RuntimeError("the relay did not start")
        yield Link(address, process.stdin, process.stdout)
