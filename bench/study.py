"""Cross-validation of 5 folds by 6 candidates beside one model, on a small table over a wide-area link."""

import argparse
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import tables
from common import FEDCOMM, print_table
from federations import isolate, our_federation
from links import link

PARTIES = 3
MOST = 2  # times the time of one model

# Each grid has 6 candidates, the deepest of which is as deep as the model beside it.
CASES = {
    "the defaults": ([], ["--grid=learning-rate=0.05,0.1,0.2", "--grid=lambda=1,10"]),
    "depths 2 to 4": (["--max-depth=4"], ["--grid=max-depth=2,3,4", "--grid=learning-rate=0.05,0.1"]),
}


def seconds(folder: Path, *arguments: str) -> tuple[float, float]:
    """Return the time of the whole command, and the megabytes that rank 0 sent."""
    command = [str(FEDCOMM), *arguments, f"--data={folder}/site-{{rank}}.parquet", f"--label={tables.LABEL}"]
    command += [f"--record={folder}/{{rank}}.record", "--threads=1"]
    with our_federation(PARTIES) as federation, ExitStack() as stack:
        relays = [stack.enter_context(link(f"127.0.0.1:{federation.port}")) for _ in federation.settings]
        for settings, relay in zip(federation.settings, relays, strict=True):
            settings["COMMUNICATOR_ADDRESS"] = relay.address
        start = time.perf_counter()
        federation.run(command)
        return time.perf_counter() - start, relays[0].counts()["up"] / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    isolate()

    lines = []
    with tempfile.TemporaryDirectory() as name:
        folder, rounds = Path(name), f"--rounds={args.rounds}"
        tables.write_sites(folder, *tables.benchmark(args.rows), PARTIES)
        for case, (flags, grid) in CASES.items():
            commands = (["train", f"--model={folder}/model.json", *flags], ["cv", *grid])
            runs = [[seconds(folder, *command, rounds) for command in commands] for _ in range(args.repeats)]
            one, many = (statistics.median(took for took, _ in side) for side in zip(*runs, strict=True))
            sent = " / ".join(f"{megabytes:.1f}" for _, megabytes in runs[0])
            met = "yes" if many / one <= MOST else "NO"
            lines.append([case, f"{one:.1f}", f"{many:.1f}", f"{many / one:.2f}", sent, met])
    header = ["Candidates", "One model, s", "30 models, s", "Ratio", "MB sent by a party", f"At most {MOST}"]
    print_table(f"{PARTIES} parties, {args.rows:,} rows, {args.rounds} rounds, 40 ms and 100 Mbit/s", header, lines)


if __name__ == "__main__":
    main()
