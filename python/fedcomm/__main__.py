"""Runs the fedcomm command that is inside this package."""

import os
import signal
import sys

from . import _nccl
from ._library import NATIVE


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
    nccl_path = _nccl.search_path()
    if nccl_path:
        os.environ[_nccl.VARIABLE] = nccl_path
    os.execv(NATIVE / "fedcomm", ["fedcomm", *sys.argv[1:]])


if __name__ == "__main__":
    main()
