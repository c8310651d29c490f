"""Whatever another rank announces, the agreement ends with a result, or with an error that names that rank."""

import json
import random

import pytest

import fedcomm
from fedcomm import _agreement

FIELDS = ["step", "terms", "columns", "shown", "protocol", "problem", "unsupported"]
ATOMS = [None, True, 0, -1, 4, 0.5, 10**400, float("nan"), float("inf"), "", "age", "\x1b[2J", "\ud800"]


class Pair:
    """Rank 0 of two. The other rank announces what `alter` makes of this one's bytes."""

    world_ranks = (0, 1)

    def __init__(self, alter):
        self.alter = alter

    def describe(self, rank):
        return f"rank {rank}"

    def exchange(self, mine):
        return [mine, self.alter(mine)]


def any_value(draw, depth=2):
    kind = draw.randrange(3) if depth else 0
    if kind == 0:
        return draw.choice(ATOMS)
    parts = [any_value(draw, depth - 1) for _ in range(draw.randrange(3))]
    return parts if kind == 1 else {draw.choice(["eta", "\x1b[2J"]): part for part in parts}


def altered(draw, mine):
    how = draw.randrange(8)
    if how == 0:
        return mine[: draw.randrange(len(mine))] + draw.randbytes(draw.randrange(3))
    if how == 1:
        return json.dumps(any_value(draw)).encode()
    announcement = json.loads(mine)
    for field in draw.sample(FIELDS, draw.randint(1, 2)):
        announcement[field] = any_value(draw)
        if how == 2:
            del announcement[field]
    return json.dumps(announcement).encode()


def agree(alter):
    return _agreement.agree(Pair(alter), "train", {"eta": 0.3}, columns=["age", "sex"], shown="mine")


def test_any_announcement_is_accepted_or_its_rank_is_named():
    draw = random.Random(1)
    refused = 0
    for _ in range(5000):
        try:
            assert agree(lambda mine: altered(draw, mine))[0] == "mine"
        except fedcomm.Error as error:
            assert "rank 1" in str(error) and str(error).replace("\n", "").isprintable(), error
            refused += 1
    assert 2500 < refused < 5000


@pytest.mark.parametrize("theirs", [b"", b"\x00\xff another program's bytes", b"[" * 100_000], ids=len)
def test_a_rank_that_runs_another_program_is_named(theirs):
    with pytest.raises(fedcomm.MismatchError, match="rank 1 .* run the same script"):
        agree(lambda mine: theirs)
