"""The dumps of a simulated job of four ranks that stopped in various ways."""

import json

import pytest

from tests.support import simulated_job as simulated
from tests.support.replays import analysed
from tests.support.stored_runs import cli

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


def without_members(tmp_path, last, without=()):
    """As gloo's dumps, which list no group's members and so do not give the job's size."""
    records = simulated.run(4, [("all_reduce", [ALL], 64)], steps=3)
    folder = simulated.write_dumps(tmp_path / "dumps", [own + last.get(rank, []) for rank, own in enumerate(records)])
    for rank in without:
        (folder / f"trace_{rank}.json").unlink()
    for path in folder.iterdir():
        path.write_text(json.dumps(json.loads(path.read_text()) | {"pg_config": {}}))
    return folder


def test_a_rank_that_left_no_dump_where_only_one_file_names_the_group(tmp_path):
    folder = without_members(tmp_path, {0: [call((0, 1))]}, without=[1])
    assert analysed(folder).blamed == [("missing_rank", [1])]


def test_the_highest_rank_left_no_dump_and_only_nranks_can_tell(tmp_path, monkeypatch):
    folder = without_members(tmp_path, but(3), without=[3])
    guessed, told = (cli("replay", "--analyze", folder, *flags) for flags in ([], ["--nranks", 4]))
    assert guessed.code == 5 and "the job's --nranks" in guessed.out, guessed
    assert told.code == 1 and "rank 3 left no dump" in told.out, told
    assert "ccbench links" in cli("replay", "--analyze", folder, "--nranks", 3).out
    assert cli("replay", "--analyze", folder, "--nranks", 2).code == 2
    monkeypatch.setenv("CCBENCH_NRANKS", "4")
    assert cli("replay", "--analyze", folder).code == 2


MET = call((0, 1), number=1, state="completed")
IN_A_NEW_GROUP = {
    "a deadlock": (but(0, call((0, 1))), 1, "mismatch", []),
    "rank 2 may only be slow": (
        {0: [MET, call((0, 2))], 1: [MET, call((0, 1))], 2: [call((2, 3))], 3: [call((2, 3))]},
        5,
        "unfinished",
        [],
    ),
    "rank 3 is missing elsewhere too": ({0: [call((0, 3))], 1: [call()], 2: [call()]}, 1, "missing_rank", [3]),
    "nothing shows that rank 3 is wanted": ({0: [MET, call((0, 3))], 1: [MET, call((0, 1))]}, 5, "unfinished", []),
}


@pytest.mark.parametrize("case", IN_A_NEW_GROUP)
def test_a_rank_that_waits_in_a_group_of_unknown_members_is_not_blamed(tmp_path, case):
    last, code, topic, ranks = IN_A_NEW_GROUP[case]
    found = analysed(without_members(tmp_path, last), "--nranks", 4)
    assert (found.code, found.blamed) == (code, [(topic, ranks)])


def test_no_deadlock_is_sure_while_a_higher_rank_may_have_died(tmp_path):
    found = analysed(without_members(tmp_path, but(0, call((0, 3))), without=[3]))
    assert (found.code, found.blamed) == (5, [("unfinished", [])])


def test_one_dump_blames_nobody(tmp_path):
    found = stopped(tmp_path, but(1), without=[1, 2, 3])
    assert (found.code, found.blamed) == (5, [("unfinished", []), ("not_covered", [])])


def test_dumps_of_a_running_job_that_were_written_at_different_moments(tmp_path):
    found = stopped(tmp_path, {0: [call(state="completed")], 1: [call()], 2: [call(state="completed")]})
    assert (found.code, found.blamed) == (0, [])
