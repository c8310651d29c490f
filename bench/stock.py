"""Times unmodified XGBoost and LightGBM through fedcomm, against the same on their own networks."""

import argparse
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import lightgbm
import tables
import xgboost
from common import environment, print_table
from federations import LIMIT, free_port, isolate, our_federation, xgboost_federation
from links import link
from xgboost.tracker import RabitTracker

import fedcomm

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["xgboost", "lightgbm", "tables"])


@dataclass
class Rank:
    """How one rank reaches the others."""

    settings: dict[str, str] = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict)
    ours: bool = False


Network = Callable[[ExitStack, int], list[Rank]]
Trainer = Callable[[Rank, tables.Table, int, Callable[[], None]], None]


def train_xgboost(rank: Rank, table: tables.Table, rounds: int, mark: Callable[[], None]) -> None:
    class Marks(xgboost.callback.TrainingCallback):
        def after_iteration(self, *_: Any, **__: Any) -> bool:
            mark()
            return False

    context: Any = fedcomm.xgboost.CommunicatorContext if rank.ours else xgboost.collective.CommunicatorContext
    with context(**rank.arguments):
        params = {"objective": "binary:logistic", "nthread": 1}
        xgboost.train(params, xgboost.DMatrix(*table, nthread=1), rounds, callbacks=[Marks()])


def train_lightgbm(rank: Rank, table: tables.Table, rounds: int, mark: Callable[[], None]) -> None:
    params = {"objective": "binary", "tree_learner": "data", "num_threads": 1, "force_row_wise": True, "verbosity": -1}
    train: Any = fedcomm.lightgbm.train if rank.ours else lightgbm.train
    train(params | rank.arguments, lightgbm.Dataset(*table), rounds, callbacks=[lambda _: mark()])


def work(trainer: Trainer, rank: Rank, seed: int, rows: int, rounds: int, together: Any) -> tuple[float, float]:
    """Return the seconds for the whole job, joining included, and for each tree after the first."""
    clean = environment(COMMUNICATOR_LOG_LEVEL="error") | rank.settings
    os.environ.clear()
    os.environ.update(clean)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    xgboost.set_config(verbosity=0)
    table, marks = tables.benchmark(rows, seed), list[float]()
    together.wait(LIMIT)
    start = time.perf_counter()
    trainer(rank, table, rounds, lambda: marks.append(time.perf_counter()))
    return time.perf_counter() - start, (marks[-1] - marks[0]) / (rounds - 1)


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
        return [
            Rank(s | {key: own.address}, arguments, ours) for s, own in zip(federation.settings, links, strict=True)
        ]

    return network


# Each trainer's first row is the peer of the others.
Cases = list[tuple[str, Trainer, Network]]
NEAR: Cases = [
    ("XGBoost, own rabit", train_xgboost, own_tracker),
    ("XGBoost, tcp, direct route", train_xgboost, tcp()),
    ("XGBoost, tcp, federated route", train_xgboost, tcp(route="federated")),
    ("XGBoost, tcp, rabit route", train_xgboost, tcp(route="rabit")),
    ("LightGBM, own sockets", train_lightgbm, own_sockets(far=False)),
    ("LightGBM, tcp", train_lightgbm, tcp()),
]
FAR: Cases = [
    ("XGBoost, own federation (no masks)", train_xgboost, far_federation(False, dmlc_communicator="federated")),
    ("XGBoost, federated, direct route (masked)", train_xgboost, far_federation(True)),
    (
        "XGBoost, federated, federated route (masked)",
        train_xgboost,
        far_federation(True, route="federated", allow_peer_visible=True),
    ),
    ("XGBoost, federated, rabit route", train_xgboost, far_federation(True, route="rabit", allow_peer_visible=True)),
    ("LightGBM, own sockets (direct, plain text)", train_lightgbm, own_sockets(far=True)),
    ("LightGBM, federated (masked)", train_lightgbm, far_federation(True)),
]


def once(trainer: Trainer, network: Network, size: int, rows: int, rounds: int) -> list[float]:
    """Return the slowest rank's times."""
    with ExitStack() as stack:
        ranks = network(stack, size)
        together = stack.enter_context(PROCESSES.Manager()).Barrier(size)
        pool = stack.enter_context(ProcessPoolExecutor(size, PROCESSES))
        running = [pool.submit(work, trainer, rank, i, rows, rounds, together) for i, rank in enumerate(ranks)]
        return [max(times) for times in zip(*(rank.result(LIMIT) for rank in running), strict=True)]


def compare(title: str, cases: Cases, options: argparse.Namespace, rounds: int) -> None:
    cases = [case for case in cases if options.only.lower() in case[0].lower()]
    runs = [[once(t, n, options.ranks, options.rows, rounds) for _, t, n in cases] for _ in range(options.runs)]
    rows, peers = [], dict[Trainer, tuple[float, float]]()
    for (name, trainer, _), times in zip(cases, zip(*runs, strict=True), strict=True):
        job, tree = map(statistics.median, zip(*times, strict=True))
        peer = peers.setdefault(trainer, (job, tree))
        rows.append([name, f"{job:.2f}", f"{job / peer[0]:.2f}", f"{tree * 1000:.1f}", f"{tree / peer[1]:.2f}"])
    title += f": {options.ranks} ranks of {options.rows:,} rows, {rounds} rounds, median of {options.runs}"
    print_table(title, ["Network", "Job, s", "Ratio", "Tree, ms", "Ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--links", nargs="+", choices=["near", "far"], default=["near", "far"])
    parser.add_argument("--only", default="", help="xgboost or lightgbm")
    parser.add_argument("--ranks", type=int, default=3)
    parser.add_argument("--rows", type=int, default=100_000, help="at each rank")
    parser.add_argument("--rounds", type=int, default=100, help="on loopback; the 40 ms link gets 2")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    isolate()
    if "near" in options.links:
        compare("Loopback", NEAR, options, options.rounds)
    if "far" in options.links:
        compare("40 ms, 100 Mbit/s", FAR, options, 2)


if __name__ == "__main__":
    main()
