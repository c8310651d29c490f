"""How a masked federation's time and its hub's memory grow with the number of parties."""

import argparse
import json
import re
import statistics
import subprocess

from common import FEDCOMM, ROOT, print_table

PHASES = ["join", "handshake", "sums", "close"]
REPEATED = 256  # parties; more take so long that they get one run


def crowd(parties: int) -> list[float]:
    command = [str(FEDCOMM.with_name("crowd")), f"-fedcomm={FEDCOMM}", f"-parties={parties}"]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    peak = int(re.findall(r"VmHWM:\s*(\d+)", report["hub_status"])[0]) / 1024
    return [*(report[phase] for phase in PHASES), peak]


def masking(runs: int) -> None:
    command = ["go", "test", "./plugins/federated/internal/secure", "-run=^$", "-bench=Mask", "-benchtime=100ms"]
    output = subprocess.run(
        [*command, f"-count={runs}"], cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    micros: dict[str, list[float]] = {}
    for parties, nanos in re.findall(r"parties=(\d+)\S*\s+\d+\s+([\d.]+) ns/op", output):
        micros.setdefault(parties, []).append(float(nanos) / 1000)
    row = ["microseconds", *(f"{statistics.median(times):.0f}" for times in micros.values())]
    ratios = [f"{statistics.median(times) / statistics.median(micros['17']):.2f}" for times in micros.values()]
    print_table("One party masks 64 KiB of int64", ["Parties", *micros], [row, ["to 17 parties' time", *ratios]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parties", type=int, nargs="*", default=[10, 100, 256, 1000])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--no-masking", action="store_true", help="leave out the cost of masking alone")
    options = parser.parse_args()
    rows = []
    for parties in options.parties:
        runs = [crowd(parties) for _ in range(options.runs if parties <= REPEATED else 1)]
        *seconds, peak = map(statistics.median, zip(*runs, strict=True))
        verdict = f"join and handshake in 10 s: {'met' if sum(seconds[:2]) <= 10 else 'missed'}"
        rows.append([parties, *(f"{s:.2f}" for s in seconds), f"{peak:.0f}", verdict if parties == 256 else ""])
    header = ["Parties", "Join, s", "Handshake, s", "100 masked sums of 4 KiB, s", "Close, s", "Hub's peak, MiB"]
    print_table("Many parties on one hub", [*header, "Target"], rows)
    if not options.no_masking:
        masking(options.runs)


if __name__ == "__main__":
    main()
