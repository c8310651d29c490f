"""Times unmodified XGBoost and LightGBM through fedcomm, against the same on their own networks."""

import argparse
import json
import re
import statistics
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from common import ROOT, environment, print_table
from federations import LIMIT, free_port, isolate, our_federation, xgboost_federation
from links import Link, link
from xgboost.tracker import RabitTracker

NEWEST_PYTHON = ROOT / ".tools" / "xgboost-3.5.0" / "bin" / "python"


@dataclass
class Rank:
    """How one rank reaches the others."""

    settings: dict[str, str] = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict)
    ours: bool = False
    link: Link | None = None  # to its server


Network = Callable[[ExitStack, int], list[Rank]]


@dataclass
class Case:
    trainer: str
    name: str
    network: Network
    newest: bool = False  # the release of XGBoost; otherwise 3.2, the last with a federation of its own
    target: float = 0  # how many times as fast a tree must be as the peer's


def own_tracker(stack: ExitStack, size: int) -> list[Rank]:
    tracker = RabitTracker(host_ip="127.0.0.1", n_workers=size, sortby="task")
    tracker.start()
    stack.callback(tracker.wait_for, LIMIT)
    return [Rank(arguments=tracker.worker_args() | {"dmlc_task_id": str(rank)}) for rank in range(size)]


def own_sockets(far: bool) -> Network:
    def network(stack: ExitStack, size: int) -> list[Rank]:
        ports = [free_port() for _ in range(size)]
        near = [f"127.0.0.1:{port}" for port in ports]
        seen = [stack.enter_context(link(address)).address for address in near] if far else near
        lists = [[*seen[:rank], near[rank], *seen[rank + 1 :]] for rank in range(size)]
        return [Rank(arguments={"machines": m, "local_listen_port": p}) for m, p in zip(lists, ports, strict=True)]

    return network


def tcp(**arguments: Any) -> Network:
    def network(_: ExitStack, size: int) -> list[Rank]:
        shared = {"COMMUNICATOR": "tcp", "COMMUNICATOR_ADDRESS": f"127.0.0.1:{free_port()}"}
        shared |= {"COMMUNICATOR_WORLD_SIZE": str(size), "COMMUNICATOR_SHARED_MEMORY": "off"}  # the peers have none
        return [Rank(shared | {"COMMUNICATOR_RANK": str(rank)}, arguments, ours=True) for rank in range(size)]

    return network


def far_federation(ours: bool, **arguments: Any) -> Network:
    def network(stack: ExitStack, size: int) -> list[Rank]:
        federation = stack.enter_context((our_federation if ours else xgboost_federation)(size))
        key = "COMMUNICATOR_ADDRESS" if ours else "FEDERATED_SERVER_ADDRESS"
        links = [stack.enter_context(link(f"127.0.0.1:{federation.port}")) for _ in range(size)]
        pairs = zip(federation.settings, links, strict=True)
        return [Rank(settings | {key: own.address}, arguments, ours, own) for settings, own in pairs]

    return network


# Each trainer's first row is the peer of the others.
NEAR = [
    Case("XGBoost", "3.2, own rabit", own_tracker),
    Case("XGBoost", "3.2, tcp, direct route", tcp()),
    Case("XGBoost", "3.2, tcp, federated route", tcp(route="federated")),
    Case("XGBoost", "3.2, tcp, rabit route", tcp(route="rabit")),
    Case("LightGBM", "4.7, own sockets", own_sockets(far=False)),
    Case("LightGBM", "4.7, tcp", tcp()),
]
FAR = [
    Case("XGBoost", "3.2, own federation (no masks)", far_federation(False, dmlc_communicator="federated")),
    Case("XGBoost", "3.5, federated, direct route (masked)", far_federation(True), newest=True, target=1.3),
    Case(
        "XGBoost",
        "3.2, federated, federated route (masked)",
        far_federation(True, route="federated", allow_peer_visible=True),
    ),
    Case("XGBoost", "3.2, federated, rabit route", far_federation(True, route="rabit", allow_peer_visible=True)),
    Case("LightGBM", "4.7, own sockets (direct, plain text)", own_sockets(far=True)),
    Case("LightGBM", "4.7, federated (masked)", far_federation(True)),
]


def start(stack: ExitStack, case: Case, rank: Rank, **job: int) -> subprocess.Popen[str]:
    arguments = json.dumps({"trainer": case.trainer, "ours": rank.ours, "arguments": rank.arguments} | job)
    command = [str(NEWEST_PYTHON) if case.newest else sys.executable, str(ROOT / "bench" / "stock_rank.py"), arguments]
    env = environment(COMMUNICATOR_LOG_LEVEL="error") | rank.settings
    process = stack.enter_context(
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env)
    )
    stack.callback(process.kill)
    overdue = threading.Timer(LIMIT, process.kill)
    overdue.start()
    stack.callback(overdue.cancel)
    return process


def hear(process: subprocess.Popen[str]) -> str:
    assert process.stdout
    return process.stdout.readline() or sys.exit("a rank failed, or took too long")


def once(case: Case, size: int, rows: int, rounds: int) -> list[float]:
    """Return the slowest rank's seconds for the job and for a tree, and the bytes that rank 0 sent for a tree."""
    with ExitStack() as stack:
        ranks = case.network(stack, size)
        processes = [start(stack, case, rank, seed=i, rows=rows, rounds=rounds) for i, rank in enumerate(ranks)]
        for process in processes:
            hear(process)
        for process in processes:
            print(file=process.stdin, flush=True)
        sent = []
        for _ in range(rounds):
            for process in processes:
                hear(process)
            sent.append(ranks[0].link.counts()["up"] if ranks[0].link else 0)
        times = [json.loads(hear(process)) for process in processes]
        for process in processes:
            process.wait()
        return [*map(max, zip(*times, strict=True)), (sent[-1] - sent[0]) / (rounds - 1)]


def compare(title: str, cases: list[Case], options: argparse.Namespace, rounds: int) -> None:
    cases = [case for case in cases if re.search(options.only, f"{case.trainer} {case.name}", re.IGNORECASE)]
    runs = [[once(case, options.ranks, options.rows, rounds) for case in cases] for _ in range(options.runs)]
    rows, peers = [], dict[str, tuple[float, float]]()
    for case, figures in zip(cases, zip(*runs, strict=True), strict=True):
        job, tree, sent = map(statistics.median, zip(*figures, strict=True))
        peer_job, peer_tree = peers.setdefault(case.trainer, (job, tree))
        speed = peer_tree / tree
        verdict = f"{speed:.2f}x as fast; {case.target}x: {'met' if speed >= case.target else 'missed'}"
        row = [f"{case.trainer} {case.name}", f"{job:.2f}", f"{job / peer_job:.2f}", f"{tree * 1000:.1f}"]
        rows.append(
            [*row, f"{tree / peer_tree:.2f}", f"{sent / 1e6:.2f}" if sent else "", verdict if case.target else ""]
        )
    title += f": {options.ranks} ranks of {options.rows:,} rows, {rounds} rounds, median of {options.runs}"
    print_table(title, ["Network", "Job, s", "Ratio", "Tree, ms", "Ratio", "MB sent per tree", "Target"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--links", nargs="+", choices=["near", "far"], default=["near", "far"])
    parser.add_argument("--only", default="", help="a pattern for the rows, such as xgboost or lightgbm")
    parser.add_argument("--ranks", type=int, default=3)
    parser.add_argument("--rows", type=int, default=100_000, help="at each rank")
    parser.add_argument("--rounds", type=int, default=100, help="on loopback; the 40 ms link gets 4")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    isolate()
    if "near" in options.links:
        compare("Loopback", NEAR, options, options.rounds)
    if "far" in options.links:
        compare("40 ms, 100 Mbit/s", FAR, options, 4)


if __name__ == "__main__":
    main()
