"""A fedcomm plugin made from plugin.proto alone. It has only send and receive.

It joins the ranks of one machine by Unix sockets in the folder COMMUNICATOR_SOCKETS_DIR.
"""

import asyncio
import os
import struct
import sys
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import grpc
import plugin_pb2 as pb
import plugin_pb2_grpc

PEER_LOST, PEER_LEFT, TIMEOUT, UNSUPPORTED, INVALID = 2, 3, 4, 7, 9  # codes of a Failure
HELLO, MESSAGE, ABORT, GOODBYE = range(4)  # kinds of frame
HEAD = struct.Struct("<BQI")  # a frame's kind, tag and length
LONGEST = 256 << 10


class Plugin(plugin_pb2_grpc.CommunicatorServicer):  # type: ignore[misc]
    def __init__(self) -> None:
        self.writers: dict[int, asyncio.StreamWriter] = {}
        self.inbox: defaultdict[tuple[int, int], deque[bytes]] = defaultdict(deque)
        self.callers: set[int] = set()
        self.left: set[int] = set()
        self.failure: Any = None
        self.changed = asyncio.Event()

    def notify(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()

    def write(self, peer: int, kind: int, tag: int = 0, data: bytes = b"") -> None:
        if not self.writers[peer].is_closing():
            self.writers[peer].write(HEAD.pack(kind, tag, len(data)) + data)

    async def read(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer, kind = -1, HELLO
        try:
            while kind != GOODBYE:
                kind, tag, length = HEAD.unpack(await reader.readexactly(HEAD.size))
                data = await reader.readexactly(min(length, LONGEST))
                if kind == HELLO:
                    self.callers.add(peer := tag)
                elif kind == MESSAGE:
                    self.inbox[peer, tag].append(data)
                elif kind == ABORT:
                    self.failure = self.failure or pb.Failure.FromString(data)
                else:
                    self.left.add(peer)
                self.notify()
        except (EOFError, OSError):
            self.failure = self.failure or pb.Failure(
                code=PEER_LOST, rank=peer, message=f"rank {peer} died; see its log"
            )
            self.notify()
        writer.close()

    async def Join(self, request: Any, _: Any) -> Any:
        folder = request.settings.get("COMMUNICATOR_SOCKETS_DIR")
        if not (folder and request.HasField("rank") and request.size):
            message = "set COMMUNICATOR_SOCKETS_DIR, COMMUNICATOR_RANK and COMMUNICATOR_WORLD_SIZE"
            return pb.JoinReply(failure=pb.Failure(code=INVALID, message=message))
        self.server = await asyncio.start_unix_server(self.read, f"{folder}/{request.rank}")
        deadline = asyncio.get_running_loop().time() + (request.join_timeout_nanoseconds / 1e9 or 60)
        peers = set(range(request.size)) - {request.rank}
        while missing := peers - (self.writers.keys() & self.callers):
            if asyncio.get_running_loop().time() > deadline:
                message = f"rank {min(missing)} did not join; check that it has started"
                return pb.JoinReply(failure=pb.Failure(code=TIMEOUT, rank=min(missing), message=message))
            for peer in peers - self.writers.keys():
                with suppress(FileNotFoundError, ConnectionRefusedError):
                    _, self.writers[peer] = await asyncio.open_unix_connection(f"{folder}/{peer}")
                    self.write(peer, HELLO, request.rank)
            await asyncio.sleep(0.01)
        return pb.JoinReply(rank=request.rank, size=request.size)

    def attempt(self, request: Any) -> Any:
        """Return the reply to a transfer, or None if it must wait."""
        peer = request.peer
        if self.failure:
            return pb.TransferReply(failure=self.failure)
        if request.action == request.ACTION_RECEIVE and (queue := self.inbox[peer, request.tag]):
            data = queue.popleft()
            return pb.TransferReply(data=data[: request.room], length=len(data))
        if request.action not in (request.ACTION_SEND, request.ACTION_RECEIVE):
            return pb.TransferReply(failure=pb.Failure(code=UNSUPPORTED, message="this plugin only sends and receives"))
        if peer in self.left:
            return pb.TransferReply(failure=pb.Failure(code=PEER_LEFT, rank=peer, message=f"rank {peer} has left"))
        if request.action == request.ACTION_SEND:
            self.write(peer, MESSAGE, request.tag, request.data)
            return pb.TransferReply()
        return None

    async def Transfer(self, _: AsyncIterator[Any], stream: Any) -> None:
        request = await stream.read()
        if (reply := self.attempt(request)) is None:
            given_up = asyncio.create_task(stream.read())  # ends when the host closes its side
            given_up.add_done_callback(lambda _: self.notify())
            while (reply := self.attempt(request)) is None and not given_up.done():
                await self.changed.wait()
        await stream.write(reply or pb.TransferReply(failure=pb.Failure(message="the host gave up")))

    async def Abort(self, cause: Any, _: Any) -> Any:
        self.failure = self.failure or cause
        self.notify()
        for peer in self.writers:
            self.write(peer, ABORT, data=cause.SerializeToString())
        return pb.Status()

    async def Leave(self, *_: Any) -> Any:
        for peer, writer in self.writers.items():
            if self.failure:  # or a peer could blame this rank before it hears of the first
                self.write(peer, ABORT, data=self.failure.SerializeToString())
            self.write(peer, GOODBYE)
            writer.close()
        with suppress(TimeoutError):
            closing = (writer.wait_closed() for writer in self.writers.values())
            await asyncio.wait_for(asyncio.gather(*closing, return_exceptions=True), 2)
        return pb.Status()


async def main() -> None:
    if os.environ.get("FEDCOMM_PLUGIN") != "a communicator for gradient boosting":
        sys.exit("This is a fedcomm plugin. Set COMMUNICATOR=sockets, and fedcomm starts it.")
    server = grpc.aio.server()
    plugin_pb2_grpc.add_CommunicatorServicer_to_server(Plugin(), server)
    socket = os.path.join(os.environ["PLUGIN_UNIX_SOCKET_DIR"], "plugin")
    server.add_insecure_port(f"unix:{socket}")
    await server.start()
    print(f"1|1|unix|{socket}|grpc", flush=True)
    await asyncio.to_thread(sys.stdin.read)  # ends when the host is done, or dead
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(main())
