"""A finished model: its file, and the library's decoded copy."""

import ctypes
import json
import os
import secrets
import weakref
from pathlib import Path
from typing import Any

from .._comm import release_if_ours
from .._errors import InvalidError
from .._library import HANDLE, POINTER, SIZE, TEXT, function

_open = function("boost_model_open", TEXT, SIZE, POINTER, POINTER)
_close = function("boost_model_close", HANDLE)

_LARGEST = 2 << 30

PathLike = str | os.PathLike[str]


class Model:
    def __init__(self, file: bytes) -> None:
        handle, about = HANDLE(), TEXT()
        _open(file, len(file), ctypes.byref(handle), ctypes.byref(about))
        self.file, self.handle = file, handle.value
        self.about: dict[str, Any] = json.loads(about.value or b"")
        weakref.finalize(self, release_if_ours, os.getpid(), _close, self.handle)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.file,)

    @staticmethod
    def load(path: PathLike) -> "Model":
        if Path(path).stat().st_size > _LARGEST:
            raise InvalidError(f"{path} is larger than the 2 GiB allowed; check that it is the right file")
        try:
            return Model(Path(path).read_bytes())
        except InvalidError as error:
            raise InvalidError(f"{path}: {error}") from None

    def save(self, path: PathLike) -> None:
        target = Path(path).resolve()
        partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
        try:
            with partial.open("xb") as file:
                if target.exists():
                    partial.chmod(target.stat().st_mode & 0o777)
                file.write(self.file)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        finally:
            partial.unlink(missing_ok=True)
