"""Finds whether all ranks have the same value, without showing it."""

import hashlib
import secrets
from collections.abc import Sequence

import numpy as np

from ._comm import Comm

_PRIME = 2**31 - 1


def are_equal(comm: Comm, texts: Sequence[str]) -> list[bool]:
    """Return whether all ranks have each of the texts. A digest would not do, since a ratio of counts can be guessed.

    Each rank adds a secret random factor to one sum, and its digest times that factor to another. With equal digests
    the second sum is the digest times the first. With others it is a random number.
    """
    digests = [int.from_bytes(hashlib.sha256(text.encode()).digest()) % _PRIME for text in texts]
    factors = [1 + secrets.randbelow(_PRIME - 1) for _ in texts]
    sums = np.array([[factor, factor * digest % _PRIME] for factor, digest in zip(factors, digests, strict=True)])
    comm.allreduce(sums)
    pairs = zip(digests, sums.tolist(), strict=True)
    return [(digest * factor - product) % _PRIME == 0 for digest, (factor, product) in pairs]
