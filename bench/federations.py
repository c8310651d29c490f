"""Starts XGBoost's federation and ours, each with mutual TLS and its server in a process of its own."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from common import FEDCOMM, environment

LIMIT = 600  # seconds for the parties of one run


def isolate() -> None:
    """Start this script again in a network namespace that has only loopback.

    Call it first: XGBoost's server listens on every interface.
    """
    if "FEDCOMM_BENCH_ISOLATED" not in os.environ:
        os.environ["FEDCOMM_BENCH_ISOLATED"] = "1"
        shell = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", *shell, sys.executable, *sys.argv])


@dataclass
class Federation:
    """A running server, and the environment variables with which each rank reaches it."""

    server: subprocess.Popen[bytes]
    port: int
    settings: list[dict[str, str]]

    def peak_mib(self) -> float:
        """Return the server's peak resident memory so far."""
        return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.server.pid}/status").read_text())[0]) / 1024

    def run(self, command: Sequence[str], **settings: str) -> list[str]:
        """Run a command at every rank, with {rank} replaced, and return what each printed."""
        with tempfile.TemporaryDirectory() as folder:
            outputs = [Path(folder, str(rank)) for rank in range(len(self.settings))]
            ranks = []
            try:
                for rank, output in enumerate(outputs):
                    with output.open("w") as file:
                        own = [word.replace("{rank}", str(rank)) for word in command]
                        env = environment(**self.settings[rank] | settings)
                        ranks.append(subprocess.Popen(own, stdout=file, env=env))
                if any(process.wait(LIMIT) != 0 for process in ranks):
                    sys.exit(f"failed: {' '.join(command)}")
            finally:
                for process in ranks:
                    process.kill()
            return [output.read_text() for output in outputs]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def serve(command: Sequence[str], port: int, settings: list[dict[str, str]], folder: str) -> Iterator[Federation]:
    log = Path(folder, "server.log")
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as server:
        try:
            deadline = time.monotonic() + 60
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"the server did not start:\n{log.read_text()}")
                time.sleep(0.02)
            yield Federation(server, port, settings)
        finally:
            server.kill()


XGBOOST_SERVER = """
import json, sys, xgboost.federated
xgboost.federated.run_federated_server(**json.loads(sys.argv[1]))
"""


@contextmanager
def xgboost_federation(parties: int) -> Iterator[Federation]:
    """Run XGBoost's server, which serves one job.

    A party joins with `xgboost.collective.CommunicatorContext(dmlc_communicator="federated")`, which reads the rest
    from its environment. To go through a relay, override FEDERATED_SERVER_ADDRESS with another port of 127.0.0.1.
    """
    with tempfile.TemporaryDirectory() as folder:
        for side in ("server", "client"):
            request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1", "-subj", f"/CN={side}"]
            request += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", f"{side}.key", "-out", f"{side}.pem"]
            subprocess.run(request, cwd=folder, check=True, capture_output=True)
        port = free_port()
        server = {"n_workers": parties, "port": port, "server_key_path": f"{folder}/server.key"}
        server |= {"server_cert_path": f"{folder}/server.pem", "client_cert_path": f"{folder}/client.pem"}
        shared = {
            "FEDERATED_SERVER_ADDRESS": f"127.0.0.1:{port}",
            "FEDERATED_WORLD_SIZE": str(parties),
            "FEDERATED_SERVER_CERT_PATH": f"{folder}/server.pem",
            "FEDERATED_CLIENT_KEY_PATH": f"{folder}/client.key",
            "FEDERATED_CLIENT_CERT_PATH": f"{folder}/client.pem",
        }
        settings = [shared | {"FEDERATED_RANK": str(rank)} for rank in range(parties)]
        with serve([sys.executable, "-c", XGBOOST_SERVER, json.dumps(server)], port, settings, folder) as federation:
            yield federation


@contextmanager
def our_federation(parties: int) -> Iterator[Federation]:
    """Run `fedcomm hub`. To go through a relay, override COMMUNICATOR_ADDRESS."""
    with tempfile.TemporaryDirectory() as folder:
        port, names = free_port(), [f"party-{rank}" for rank in range(parties)]
        roster = ["roster", f"--address=127.0.0.1:{port}", "--hub=hub.pub", *(f"{name}.pub" for name in names)]
        for step in (*(["keygen", name] for name in ("hub", *names)), roster):
            subprocess.run([str(FEDCOMM), *step], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        shared = {"COMMUNICATOR": "federated", "COMMUNICATOR_ROSTER": f"{folder}/roster.json"}
        shared["COMMUNICATOR_LOG_LEVEL"] = "error"
        settings = [shared | {"COMMUNICATOR_KEY": f"{folder}/{name}.key"} for name in names]
        hub = [str(FEDCOMM), "hub", f"--roster={folder}/roster.json", f"--key={folder}/hub.key"]
        with serve(hub, port, settings, folder) as federation:
            yield federation
