"""Runs `fedcomm submit`, which has the other parties' agents join a job."""

import collections
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ._errors import Error, InvalidError
from ._library import NATIVE


class RefusedError(Error):
    """A site's policy does not allow the job. The message names each such site, and its rule."""


_BY_STATUS: dict[int, type[Error]] = {2: InvalidError, 3: RefusedError}
_KEPT_LINES = 200
_STOP_SECONDS = 30


def submit(
    command: str,
    *,
    dataset: str,
    parties: Iterable[str] | None = None,
    wait: float | None = None,
    settings: Mapping[str, object] | None = None,
    **flags: Any,
) -> Any:
    """Run "train", "cv" or "describe" here, and at the other parties on their data set of that name.

    Each keyword is one of the command's flags, with underscores. `data` and `valid` are paths or pandas data frames,
    and an analyst with no rows leaves them out. `wait` is the seconds to wait for a site that goes away.
    It returns the JSON of "cv" and "describe" as a dict, and the path of the model for "train".
    """
    with tempfile.TemporaryDirectory(prefix="fedcomm-") as folder:
        for name in ("data", "valid"):
            if hasattr(flags.get(name), "to_csv"):
                path = Path(folder, f"{name}.csv")
                flags[name].to_csv(path, index=False)
                flags[name] = path
        if command != "train":
            flags["json"] = True
        own = [word for name, value in flags.items() for word in _flag(name, value)]
        output = _run([f"--dataset={dataset}", *_options(parties, wait, settings), "--", command, *own])
    if command != "train":
        return json.loads(output)
    print(output, end="")
    return Path(flags["model"])


def submit_program(
    name: str,
    parameters: Mapping[str, Any] | None = None,
    *,
    command: Sequence[str | os.PathLike[str]] = (),
    parties: Iterable[str] | None = None,
    wait: float | None = None,
    settings: Mapping[str, object] | None = None,
) -> None:
    """Start the sites' own program of that name. `command` is what this party runs beside them, if it takes part."""
    if isinstance(command, str):
        raise TypeError('command is a str; give a list of words, such as ["python3", "train.py"]')
    with tempfile.TemporaryDirectory(prefix="fedcomm-") as folder:
        file = Path(folder, "parameters.json")
        file.write_text(json.dumps(dict(parameters or {})))
        options = [f"--program={name}", f"--parameters={file}", *_options(parties, wait, settings)]
        print(_run([*options, "--", *(os.fspath(word) for word in command)]), end="")


def offers(*, settings: Mapping[str, object] | None = None) -> dict[str, dict[str, Any]]:
    """Return, by party, whether it is `online`, and the `datasets` and `programs` that it offers to this one."""
    return {site.pop("party"): site for site in json.loads(_run(["--list", "--json", *_options(None, None, settings)]))}


def _options(parties: Iterable[str] | None, wait: float | None, settings: Mapping[str, object] | None) -> list[str]:
    words = _flag("parties", parties) + _flag("wait", None if wait is None else f"{wait:f}s")
    for name, value in (settings or {}).items():
        prefix = "" if name.lower().startswith("communicator") else "communicator_"
        words.append(f"{prefix}{name}={'' if value is None else value}")
    return words


def _flag(name: str, value: Any) -> list[str]:
    flag = "--" + name.rstrip("_").replace("_", "-")  # lambda is a keyword, so it is written lambda_
    if value is None or value is False and name != "positive_class":
        return []
    if name == "grid":
        return [f"{flag}={key.rstrip('_').replace('_', '-')}={','.join(map(str, row))}" for key, row in value.items()]
    if name == "rename":
        return [f"{flag}={old}={new}" for old, new in value.items()]
    if isinstance(value, Mapping):
        value = [f"{key}={item}" for key, item in value.items()]
    if isinstance(value, Iterable) and not isinstance(value, str):
        value = ",".join('"' + str(item).replace('"', '""') + '"' for item in value)
    return [f"{flag}={value}"]


def _run(arguments: list[str]) -> str:
    """Return what the command prints. Its progress goes to sys.stderr, which a notebook shows."""
    lines: collections.deque[str] = collections.deque(maxlen=_KEPT_LINES)
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output:
        # In a session of its own, it gets one Ctrl-C and not two, the second of which would end it at once.
        process = subprocess.Popen(
            [NATIVE / "fedcomm", "submit", *arguments],
            stdout=output,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        try:
            for line in process.stderr or ():
                sys.stderr.write(line)
                lines.append(line)
            status = process.wait()
        finally:
            process.send_signal(signal.SIGINT)
            process.communicate(timeout=_STOP_SECONDS)
        if status:
            said = "".join(lines)
            message = said[max(said.find("fedcomm: "), 0) :].replace("fedcomm: ", "").strip()
            raise _BY_STATUS.get(status, Error)(message or f"fedcomm submit ended with status {status}")
        output.seek(0)
        return output.read()
