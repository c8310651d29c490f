"""Tells the plugin where this interpreter's NCCL is, since its environment need not be activated."""

import os
import sys
from pathlib import Path

VARIABLE = "COMMUNICATOR_NCCL_PATH"


def search_path() -> str:
    """Return the variable's folders, followed by those in which pip or conda has put an NCCL."""
    candidates = [Path(entry, "nvidia/nccl/lib") for entry in sys.path] + [Path(sys.prefix, "lib")]
    found = [str(folder.absolute()) for folder in candidates if os.path.exists(folder / "libnccl.so.2")]
    found = [folder for folder in found if folder.isprintable()]  # a setting must be UTF-8
    folders = [*os.environ.get(VARIABLE, "").split(os.pathsep), *found]
    return os.pathsep.join(dict.fromkeys(filter(None, folders)))
