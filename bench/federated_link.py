"""A masked int64 allreduce over long links, beside the link's rate and raw TCP through the same relay."""

import argparse
import json
import socket
import statistics
import sys
import threading
import time
from contextlib import ExitStack

from common import FEDCOMM, print_table
from federations import our_federation
from links import link

SIZE = 64 << 20
# Round trip in ms, Mbit/s and parties. The faster link has fewer, since all share this machine's cores.
LINKS = {"slow": (40, 100, 3), "fast": (100, 1000, 2)}


def raw_tcp(round_trip: int, mbit: int) -> float:
    """Return the seconds to send SIZE bytes one way, and hear that they have arrived."""

    def sink(listener: socket.socket) -> None:
        with listener.accept()[0] as peer:
            room, left = bytearray(1 << 20), SIZE
            while left > 0 and (n := peer.recv_into(room)):
                left -= n
            peer.sendall(b".")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=sink, args=[listener], daemon=True).start()
        with link(f"127.0.0.1:{listener.getsockname()[1]}", round_trip_ms=round_trip, mbit=mbit) as relay:
            host, port = relay.address.split(":")
            with socket.create_connection((host, int(port)), timeout=60) as sender:
                payload, start = bytes(SIZE), time.perf_counter()
                sender.sendall(payload)
                sender.recv(1)
                return time.perf_counter() - start


def ours(round_trip: int, mbit: int, parties: int) -> float:
    with our_federation(parties) as federation, ExitStack() as relays:
        for settings in federation.settings:
            relay = relays.enter_context(link(f"127.0.0.1:{federation.port}", round_trip_ms=round_trip, mbit=mbit))
            settings["COMMUNICATOR_ADDRESS"] = relay.address
        result = json.loads(federation.run([str(FEDCOMM), "bench", "--json", "--type=int64", f"--sizes={SIZE}"])[0])
    if result["wrong"]:
        sys.exit(f"wrong results: {result}")
    return float(result["median_us"]) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--links", nargs="+", choices=LINKS, default=list(LINKS))
    parser.add_argument("--runs", type=int, default=1, help="each is the median of several calls")
    options = parser.parse_args()
    rows = []
    for name in options.links:
        round_trip, mbit, parties = LINKS[name]
        pairs = [(raw_tcp(round_trip, mbit), ours(round_trip, mbit, parties)) for _ in range(options.runs)]
        raw, mine = map(statistics.median, zip(*pairs, strict=True))
        of_rate, of_raw = SIZE * 8 / mine / (mbit * 1e6), raw / mine
        target, met = ("80% of the rate", of_rate >= 0.8) if name == "slow" else ("70% of raw TCP's", of_raw >= 0.7)
        figures = [f"{mine:.2f}", f"{raw:.2f}", f"{of_rate:.0%}", f"{of_raw:.0%}"]
        rows.append([f"{mbit:,} Mbit/s, {round_trip} ms", parties, *figures, f"{target}: {'met' if met else 'missed'}"])
    header = ["Each party's link", "Parties", "Seconds", "Raw TCP, one way", "Of the link's rate", "Of raw TCP's"]
    print_table("Masked allreduce of 64 MiB of int64", [*header, "Target"], rows)


if __name__ == "__main__":
    main()
