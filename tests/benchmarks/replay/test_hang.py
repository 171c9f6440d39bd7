"""The dumps of a simulated job of four ranks that stopped in various ways."""

import json

import pytest

from tests.support import simulated_job as simulated
from tests.support.replays import analysed

ALL = (0, 1, 2, 3)


def call(members=ALL, number=90, state="started", count=64, test="all_reduce", peer=0):
    return simulated.Record(test, members, count, number, simulated.BEGAN_US + 1e6, 0, peer, state)


def stopped(tmp_path, last, without=()):
    records = simulated.run(4, simulated.tp_dp(4), steps=3)
    folder = simulated.write_dumps(tmp_path / "dumps", [own + last.get(rank, []) for rank, own in enumerate(records)])
    for rank in without:
        (folder / f"trace_{rank}.json").unlink()
    return analysed(folder)


def but(rank, *calls):
    return {other: [call()] for other in ALL} | {rank: list(calls)}


CASES = {
    "absent": (but(2), 1, "missing_rank", [2]),
    "queued but never started": (but(2, call(state="scheduled")), 1, "missing_rank", [2]),
    "without timing": ({rank: [call(state="scheduled")] for rank in (0, 1, 3)}, 1, "missing_rank", [2]),
    "another size": (but(1, call(count=32)), 1, "mismatch", [1]),
    "another collective": (but(0, call(test="broadcast")), 1, "mismatch", [0]),
    "no majority": ({0: [call((0, 1))], 1: [call((0, 1), count=8)]}, 1, "mismatch", []),
    "through another group": ({0: [call((0, 1))], 1: [call((1, 3))], 2: [call((0, 2))]}, 1, "missing_rank", [3]),
    "a recv with no send": ({0: [call(test="recv", peer=3)]}, 1, "missing_rank", [3]),
    "a circle": ({0: [call((0, 1))], 1: [call((1, 3))], 3: [call((2, 3))], 2: [call((0, 2))]}, 1, "mismatch", []),
    "all have entered": (but(0, call()), 5, "unfinished", []),
    "behind a call that all of its group are in": (
        {0: [call((0, 1))], 1: [call((0, 1))], 2: [call((0, 2))]},
        5,
        "unfinished",
        [],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_who_holds_up_the_job(tmp_path, case):
    last, code, topic, ranks = CASES[case]
    found = stopped(tmp_path, last)
    assert (found.code, found.blamed) == (code, [(topic, ranks)])


def test_a_rank_that_left_no_dump(tmp_path):
    assert stopped(tmp_path, but(1), without=[1]).blamed == [("missing_rank", [1])]


def test_a_rank_that_left_no_dump_where_the_dumps_list_no_members(tmp_path):
    """As with gloo. Only rank 0's file then names the group in which it waits."""
    records = simulated.run(4, simulated.tp_dp(4), steps=3)
    records[0].append(call((0, 1)))
    folder = simulated.write_dumps(tmp_path / "dumps", records)
    (folder / "trace_1.json").unlink()
    for path in folder.iterdir():
        path.write_text(json.dumps(json.loads(path.read_text()) | {"pg_config": {}}))
    assert analysed(folder).blamed == [("missing_rank", [1])]


def test_one_dump_blames_nobody(tmp_path):
    found = stopped(tmp_path, but(1), without=[1, 2, 3])
    assert (found.code, found.blamed) == (5, [("unfinished", []), ("not_covered", [])])


def test_dumps_of_a_running_job_that_were_written_at_different_moments(tmp_path):
    found = stopped(tmp_path, {0: [call(state="completed")], 1: [call()], 2: [call(state="completed")]})
    assert (found.code, found.blamed) == (0, [])
