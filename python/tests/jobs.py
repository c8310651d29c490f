"""Runs a function on several ranks, each in a real process."""

import contextlib
import itertools
import multiprocessing
import os
import random
import secrets
import socket
import subprocess
import time
import traceback
from pathlib import Path

from fedcomm._library import NATIVE

ROOT = Path(__file__).resolve().parents[2]
FEDCOMM = NATIVE / "fedcomm"
PARTIES = ["north", "south", "west"]
LIMIT = 280
KILLED = "killed"

# Forking from a server that has imported the trainers saves seconds for every rank.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        "numpy",
        "pytest",
        "pandas",
        "pyarrow",
        "sklearn.metrics",
        "sklearn.compose",
        "sklearn.impute",
        "sklearn.linear_model",
        "sklearn.model_selection",
        "optuna",
        "xgboost",
        "xgboost.sklearn",
        "lightgbm",
    ]
)


def free_ports(count):
    """Return ports for LightGBM, which cannot bind one in TIME_WAIT. They lie below those that Linux hands out."""
    candidates = random.Random().sample(range(20000, 32768), 100 * count)
    return list(itertools.islice(filter(_is_free, candidates), count))


def _is_free(port):
    with socket.socket() as probe:
        try:
            probe.bind(("", port))
        except OSError:
            return False
    return True


def free_port():
    """Return a port in TIME_WAIT: Go can listen on it, but Linux gives it to nobody who asks for any port."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname(), 10):
        listener.accept()[0].close()
        return listener.getsockname()[1]


def command(*arguments, check=True, **settings):
    """Run fedcomm, with these variables added to the environment."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "python"), os.environ.get("PYTHONPATH", "")])}
    done = subprocess.run(
        [FEDCOMM, *map(str, arguments)],
        env=environment | settings,
        capture_output=True,
        text=True,
        timeout=LIMIT,
        check=False,
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def tcp(size=3):
    """Return each rank's settings for a new job."""
    shared = {"COMMUNICATOR": "tcp", "COMMUNICATOR_ADDRESS": f"127.0.0.1:{free_port()}"}
    return [shared | {"COMMUNICATOR_RANK": str(rank), "COMMUNICATOR_WORLD_SIZE": str(size)} for rank in range(size)]


class Federation:
    """The parties' keys, and a hub in a process of its own."""

    def __init__(self, folder, parties=PARTIES):
        self.folder, self.parties, self.port = folder, parties, free_port()
        for name in ["hub", *parties]:
            command("keygen", name, "--dir", folder)
        keys = [folder / f"{name}.pub" for name in parties]
        address, roster = f"127.0.0.1:{self.port}", folder / "roster.json"
        command("roster", "--address", address, "--hub", folder / "hub.pub", "--out", roster, *keys)
        log = folder / "hub.log"
        with log.open("w") as output:
            arguments = ["hub", "--roster", roster, "--key", folder / "hub.key", "--listen", address]
            self.hub = subprocess.Popen([FEDCOMM, *arguments], stdout=output, stderr=output)
        deadline = time.monotonic() + LIMIT
        while address not in log.read_text():
            assert self.hub.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.02)

    def __call__(self, **extra):
        """Return each party's settings for a new job."""
        shared = {
            "COMMUNICATOR": "federated",
            "COMMUNICATOR_ROSTER": str(self.folder / "roster.json"),
            "COMMUNICATOR_JOB": secrets.token_hex(4),
        }
        return [shared | {"COMMUNICATOR_KEY": str(self.folder / f"{name}.key")} | extra for name in self.parties]

    def close(self):
        self.hub.kill()
        self.hub.wait()


def _rank(pipe, settings, log, function, rank, arguments):
    os.environ.update(settings)
    if log:
        os.dup2(os.open(log / f"{rank}.log", os.O_WRONLY | os.O_CREAT), 2)
    try:
        result = function(rank, *arguments)
    except BaseException as error:  # noqa: BLE001 (the test inspects it)
        traceback.print_exc()
        result = error
        result.raised_at = time.time()
    pipe.send(result)


def outcomes(settings, function, *arguments, log=None):
    """Return what function(rank, *arguments) returned or raised on each rank, or KILLED."""
    with contextlib.ExitStack() as stack:
        pipes = []
        for rank, own in enumerate(settings):
            ours, theirs = PROCESSES.Pipe(duplex=False)
            process = PROCESSES.Process(target=_rank, args=(theirs, own, log, function, rank, arguments))
            process.start()
            theirs.close()
            stack.callback(process.kill)
            stack.callback(process.join, 5)
            pipes.append(ours)
        found = []
        for rank, pipe in enumerate(pipes):
            assert pipe.poll(LIMIT), f"rank {rank} hangs"
            try:
                found.append(pipe.recv())
            except EOFError:
                found.append(KILLED)
        return found


def results(settings, function, *arguments, log=None):
    """Like outcomes, but every rank must return."""
    found = outcomes(settings, function, *arguments, log=log)
    for outcome in found:
        if isinstance(outcome, BaseException):
            raise outcome
        assert outcome is not KILLED
    return found
