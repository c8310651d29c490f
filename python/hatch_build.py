"""Builds the C library and the fedcomm command into the package, for the wheel."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class GoBuild(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not shutil.which("go"):
            raise RuntimeError("building fedcomm needs Go and a C compiler on PATH; get Go from https://go.dev/dl/")
        if version == "editable":
            native = Path(self.root, "python", "fedcomm", "native")
        else:
            self.folder = tempfile.TemporaryDirectory()  # goes when the build ends
            native = Path(self.folder.name)
            build_data["force_include"][str(native)] = "fedcomm/native"
        for cgo, output, *arguments in (
            ("0", "fedcomm", "./cmd/fedcomm"),
            ("1", "libfedcomm.so", "-buildmode=c-shared", "./cmd/libfedcomm"),
        ):
            command = ["go", "build", "-ldflags=-s", "-o", str(native / output), *arguments]
            subprocess.run(command, cwd=self.root, env=os.environ | {"CGO_ENABLED": cgo}, check=True)
        # Go writes a header of its own inner functions; users need the public one.
        (native / "libfedcomm.h").unlink(missing_ok=True)
        shutil.copy(Path(self.root, "cmd", "libfedcomm", "fedcomm.h"), native)

        # Nothing links against Python, so one wheel serves all its versions.
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["pure_python"] = False
