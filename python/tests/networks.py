"""Unreliable and isolated networks, all on this machine."""

import contextlib
import ctypes
import os
import socket
import subprocess
import threading
from pathlib import Path


class Relay:
    """Forwards connections, and cuts each of the first few once it has carried some bytes towards the target."""

    def __init__(self, target, listener=None, cut_after=None, most_cuts=3):
        self.target, self.cut_after, self.most_cuts, self.cuts = target, cut_after, most_cuts, 0
        self.listener = listener or socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def address(self):
        return "{}:{}".format(*self.listener.getsockname())

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self.listener.accept()[0]
                far = socket.socket(socket.AF_UNIX if isinstance(self.target, str) else socket.AF_INET)
                far.connect(self.target)
                for end in (near, far):
                    if end.family == socket.AF_INET:
                        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._carry, args=(near, far, self.cut_after), daemon=True).start()
                threading.Thread(target=self._carry, args=(far, near, None), daemon=True).start()

    def _carry(self, source, sink, limit):
        carried = 0
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                carried += len(data)
                if limit and carried > limit and self.cuts < self.most_cuts:
                    self.cuts += 1
                    break
                sink.sendall(data)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


def door_to(port, path):
    """Return a relay from a socket file, which any network namespace can reach, to a local port."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen()
    return Relay(("127.0.0.1", port), listener)


def isolate(door):
    """Move this process, which has one thread, to a network of its own whose only way out is the door to the hub."""
    new_user, new_network, user, group = 0x10000000, 0x40000000, os.getuid(), os.getgid()
    if ctypes.CDLL(None, use_errno=True).unshare(new_user | new_network):
        raise OSError(ctypes.get_errno(), "this test needs user and network namespaces")
    for name, text in ("uid_map", f"0 {user} 1"), ("setgroups", "deny"), ("gid_map", f"0 {group} 1"):
        Path("/proc/self", name).write_text(text)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.environ["COMMUNICATOR_ADDRESS"] = Relay(door).address
