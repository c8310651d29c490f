"""Federated training with masks, without, and with XGBoost's own federation: on loopback and over a wide-area link."""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tables
import xgboost
from common import FEDCOMM, print_table
from federations import Federation, isolate, our_federation, xgboost_federation
from links import Link, link
from sklearn.metrics import roc_auc_score

DEPTH = 6


@dataclass
class Job:
    folder: Path
    parties: int
    rounds: int
    wan: bool


@dataclass
class Run:
    """One training run, as its slowest party saw it."""

    total: float  # seconds from rows in memory to a model, so binning included
    per_tree: float  # seconds, binning left out
    calls: str  # per tree
    sent: float  # bytes that rank 0 put on its link, from the first to the last; 0 without a link


@contextmanager
def links(job: Job, federation: Federation, setting: str) -> Iterator[list[Link]]:
    """Give each party a link of its own to the server, if the job is a wide-area one."""
    with ExitStack() as stack:
        started = []
        for settings in federation.settings if job.wan else []:
            started.append(stack.enter_context(link(f"127.0.0.1:{federation.port}", round_trip_ms=40, mbit=100)))
            settings[setting] = started[-1].address
        yield started


def ours(job: Job, masks: str) -> Run:
    model = job.folder / f"masks-{masks}.json"
    command = [str(FEDCOMM), "train", f"--data={job.folder}/site-{{rank}}.parquet", f"--label={tables.LABEL}"]
    command += [f"--model={model}", f"--rounds={job.rounds}", f"--max-depth={DEPTH}", "--threads=1"]
    with our_federation(job.parties) as federation, links(job, federation, "COMMUNICATOR_ADDRESS") as relays:
        federation.run(command, COMMUNICATOR_SECURE_AGGREGATION=masks)
        sent = relays[0].counts()["up"] if relays else 0
    records = [json.loads(Path(f"{model}.rank-{rank}.record").read_text()) for rank in range(job.parties)]
    setup, boosting = (max(record["seconds"][part] for record in records) for part in ("setup", "boosting"))
    return Run(setup + boosting, boosting / job.rounds, f"{records[0]['sent_per_tree']['calls']:g}", sent)


PEER = """
import sys, time, numpy, xgboost
folder, depth, rounds = sys.argv[1], *map(int, sys.argv[2:])
with xgboost.collective.CommunicatorContext(dmlc_communicator="federated"):
    rank = xgboost.collective.get_rank()
    assert xgboost.collective.get_world_size() > 1
    rows = dict(numpy.load(f"{folder}/site-{rank}.npz"))
    xgboost.collective.allreduce(numpy.zeros(1), xgboost.collective.Op.SUM)  # all have started
    start = time.perf_counter()
    matrix = xgboost.QuantileDMatrix(rows["x"], rows["y"], nthread=1)
    binned = time.perf_counter()
    params = {"objective": "binary:logistic", "tree_method": "hist", "max_depth": depth, "nthread": 1}
    booster = xgboost.train(params, matrix, rounds)
    print(time.perf_counter() - start, time.perf_counter() - binned)
    if rank == 0:
        booster.save_model(f"{folder}/xgboost.json")
"""


def theirs(job: Job) -> Run:
    with xgboost_federation(job.parties) as federation, links(job, federation, "FEDERATED_SERVER_ADDRESS") as relays:
        outputs = federation.run([sys.executable, "-c", PEER, str(job.folder), str(DEPTH), str(job.rounds)])
        sent = relays[0].counts()["up"] if relays else 0
    total, boosting = np.max([[float(word) for word in output.split()[-2:]] for output in outputs], axis=0)
    return Run(total, boosting / job.rounds, "not counted", sent)


def compare(job: Job, repeats: int, held: tables.Table) -> None:
    sides: dict[str, tuple[str, Callable[[], Run]]] = {"fedcomm, masks on": ("masks-on", lambda: ours(job, "on"))}
    if not job.wan:
        sides["fedcomm, masks off"] = ("masks-off", lambda: ours(job, "off"))
    sides[f"XGBoost {xgboost.__version__}, mutual TLS"] = ("xgboost", lambda: theirs(job))
    rounds = [[run() for _, run in sides.values()] for _ in range(repeats)]
    if not job.wan and (job.folder / "masks-on.json").read_bytes() != (job.folder / "masks-off.json").read_bytes():
        sys.exit("masks changed the model")

    totals = [statistics.median(run.total for run in runs) for runs in zip(*rounds, strict=True)]
    lines, aucs, per_trees = [], [], []
    for (name, (file, _)), runs, total in zip(sides.items(), zip(*rounds, strict=True), totals, strict=True):
        auc = roc_auc_score(held[1], xgboost.Booster(model_file=job.folder / f"{file}.json").inplace_predict(held[0]))
        per_tree = statistics.median(run.per_tree for run in runs)
        aucs.append(auc)
        per_trees.append(per_tree)
        line = [name, f"{total:.2f}", f"{total / totals[0]:.2f}x", f"{per_tree:.3f}", f"{auc:.4f}"]
        lines.append(line + ([runs[0].calls, f"{runs[0].sent / job.rounds / 1e6:.2f}"] if job.wan else []))
    header = ["Trainer", "Training, s", "Against masks on", "Per tree, s", "Held-out AUC"]
    header += ["Round trips per tree", "MB sent per tree, set-up included"] if job.wan else []
    where = "40 ms and 100 Mbit/s for each party" if job.wan else "loopback"
    print_table(f"{job.parties} parties, {job.rounds} trees, {where}", header, lines)

    speed, tree_speed, gap = totals[-1] / totals[0], per_trees[-1] / per_trees[0], aucs[0] - aucs[-1]
    if job.wan:
        targets = [
            ("At least 1.8x as fast as XGBoost, set-up included", f"{speed:.2f}x", speed >= 1.8),
            ("The same for each tree", f"{tree_speed:.2f}x", tree_speed >= 1.8),
        ]
    else:
        cost = totals[0] / totals[1]
        targets = [
            ("With masks, at most 1.2x the time without", f"{cost:.2f}x", cost <= 1.2),
            ("With masks, faster than XGBoost", f"{speed:.2f}x", speed > 1),
        ]
    targets.append(("AUC within 0.002 of XGBoost's", f"{gap:+.4f}", abs(gap) <= 0.002))
    verdicts = [(target, figure, "yes" if met else "NO") for target, figure, met in targets]
    print_table(f"Targets, {where}", ["Target", "Measured", "Met"], verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["loopback", "wan"])
    parser.add_argument("--rows", type=int, default=300_000, help="of all parties together")
    parser.add_argument("--parties", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=100, help="on loopback")
    parser.add_argument("--wan-rounds", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    isolate()

    x, y = tables.benchmark(args.rows)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tables.write_sites(folder, x, y, args.parties)
        for rank in range(args.parties):
            np.savez(folder / f"site-{rank}.npz", x=x[rank :: args.parties], y=y[rank :: args.parties])
        for kind, rounds in (("loopback", args.rounds), ("wan", args.wan_rounds)):
            if args.only in (None, kind):
                compare(
                    Job(folder, args.parties, rounds, kind == "wan"), args.repeats, tables.benchmark(200_000, seed=1)
                )


if __name__ == "__main__":
    main()
