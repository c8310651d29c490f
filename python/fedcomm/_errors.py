"""The exceptions, one for each status of the C library."""


class Error(Exception):
    """A failure of fedcomm. `rank` is the first rank at fault, counted in the world, or None."""

    def __init__(self, message: str, rank: int | None = None) -> None:
        super().__init__(message)
        self.rank = rank


class MismatchError(Error):
    """Ranks disagree about a call, or about what they train."""


class PeerLostError(Error):
    """A rank died or cannot be reached."""


class PeerLeftError(Error):
    """A rank closed its communicator while others still needed it."""


class TimedOutError(Error, TimeoutError):
    """A limit ran out."""


class AbortedError(Error):
    """A rank aborted the job, or gave up a call."""


class PluginDiedError(Error):
    """This rank's plugin process crashed or froze."""


class UnsupportedError(Error):
    """The communicator or the element type cannot do this."""


class ClosedError(Error):
    """The communicator is closed."""


class InvalidError(Error, ValueError):
    """The arguments or settings make no sense."""


class SumOverflowError(Error, OverflowError):
    """An integer sum does not fit its type, and the communicator cannot wrap it."""


class TamperedError(Error):
    """Data was altered on its way."""


class CancelledError(Error):
    """Ctrl-C ended an earlier call, which failed this communicator."""


class ForkedError(Error):
    """This process was forked from one that had already used fedcomm."""


BY_STATUS: dict[int, type[Error]] = {
    2: MismatchError,
    3: PeerLostError,
    4: PeerLeftError,
    5: TimedOutError,
    6: AbortedError,
    7: PluginDiedError,
    8: UnsupportedError,
    9: ClosedError,
    10: InvalidError,
    11: SumOverflowError,
    12: TamperedError,
    100: CancelledError,
    101: ForkedError,
}
