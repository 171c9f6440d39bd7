"""What it means when a budget of 10 s ends, from made-up positions of four ranks."""

import pytest

from ccbench.core.errors import FailureKind
from ccbench.job.culprit import RankState, blame_at_budget
from ccbench.job.heartbeat import Heartbeat
from ccbench.job.progress import CONNECTING, STARTING_GEMMS, Position

WAITING = Position(9, agreeing=True, phase=CONNECTING)
STARTING = Position(8, phase=STARTING_GEMMS)
FIRST_CONNECT = Position(8, phase=CONNECTING)


def connecting(peer):
    return Position(8, peer=peer, phase=CONNECTING)


def connected(peer):
    return Position(9, peer=peer, agreeing=True, phase=CONNECTING)


@pytest.mark.parametrize(
    ("positions", "idle_s", "kind", "suspects"),
    [
        ([WAITING, WAITING, STARTING, WAITING], 8, FailureKind.OUT_OF_TIME, ("c",)),
        ([WAITING, WAITING, STARTING, WAITING], 0.1, FailureKind.OUT_OF_TIME, ()),
        ([FIRST_CONNECT] * 4, 8, FailureKind.OUT_OF_TIME, ()),
        ([connecting(1), connecting(0), connecting(3), connecting(2)], 3.4, FailureKind.OUT_OF_TIME, ()),
        ([connecting(1), connecting(0), WAITING, WAITING], 3.4, FailureKind.OUT_OF_TIME, ("a", "b")),
        ([connected(1), connected(0), connecting(3), connecting(2)], 3.4, FailureKind.STUCK, ()),
        ([Position(8, phase="timing")] * 4, 3.4, FailureKind.STUCK, ()),
    ],
    ids=["one lags", "all move", "first connect", "all pairs", "the only pair", "one pair of two", "in a collective"],
)
def test_only_a_hang_breaks_the_run_and_laggards_are_suspects(positions, idle_s, kind, suspects):
    members = [RankState(rank, "abcd"[rank], position=position) for rank, position in enumerate(positions)]
    failure = blame_at_budget(members, 0.0, idle_s, Heartbeat(timeout_s=120, budget_s=10))
    assert (failure.kind, failure.suspects, failure.hosts) == (kind, suspects, ())
