import contextlib
import os
import subprocess
import time
from pathlib import Path

TOOLS = Path(".tools").resolve()
LIMIT = 240


def train(model):
    return ["fedcomm", "train", "--data", "examples/data/site-{rank}.csv", "--label", "diagnosis", "--model", model]


def run(*command, status=0, **variables):
    """Return what a command printed, having checked whether it succeeded."""
    with started(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **variables) as process:
        output = process.communicate(timeout=LIMIT)[0]
    assert (process.returncode == 0) == (status == 0), output
    return output


@contextlib.contextmanager
def started(*command, stdout=None, stderr=None, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    process = subprocess.Popen(list(map(str, command)), env=environment, stdout=stdout, stderr=stderr, text=True)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(LIMIT)


def until(ready):
    deadline = time.monotonic() + 60
    while not ready():
        assert time.monotonic() < deadline
        time.sleep(0.1)
