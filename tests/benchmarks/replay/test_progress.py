"""Dumps of jobs whose hosts run ahead of their GPUs: what was finished counts, and not only what was enqueued."""

import json
import random

import pytest

from tests.support import simulated_job as simulated
from tests.support.replays import analysed, shared_copy

NRANKS = 8
RECORDS = simulated.run(NRANKS, simulated.tp_dp(NRANKS), steps=4)
STOP = 31  # calls, on every rank: the set-up and two steps
BOTH_KINDS = pytest.mark.parametrize("only_active", [False, True])


def finished_calls(reached):
    """How many calls each rank finishes, where some never reach more than so many. A call needs all its members."""
    done = [reached.get(rank, len(own)) for rank, own in enumerate(RECORDS)]
    for at in range(len(RECORDS[0])):
        stopped = {rank for rank in range(NRANKS) if done[rank] <= at}
        for rank, own in enumerate(RECORDS):
            if stopped.intersection(own[at].members):
                done[rank] = min(done[rank], at)
    return done


def dumped(tmp_path, enqueued, finished, only_active, without=()):
    records = [
        [record._replace(state="completed" if at < done else "scheduled") for at, record in enumerate(own[:made])]
        for own, made, done in zip(RECORDS, enqueued, finished, strict=True)
    ]
    folder = simulated.write_dumps(tmp_path / "dumps", records, timed=False)
    for path in folder.iterdir():
        dump, status = json.loads(path.read_text()), {}
        for entry in dump["entries"]:
            own = status.setdefault(entry["pg_id"], {"last_completed_collective": "-1"})
            own["last_enqueued_collective"] = str(entry["collective_seq_id"])
            if entry["retired"]:
                own["last_completed_collective"] = own["last_enqueued_collective"]
        kept = [entry for entry in dump["entries"] if not (only_active and entry["retired"])]
        path.write_text(json.dumps(dump | {"pg_status": status, "entries": kept}))
    for rank in without:
        (folder / f"trace_{rank}.json").unlink()
    return analysed(folder)


def after_gpu_errors(tmp_path, broken, hosts_stop, only_active, without=()):
    finished = finished_calls(dict.fromkeys(broken, STOP))
    return dumped(
        tmp_path,
        [STOP if rank in hosts_stop else STOP + 12 for rank in range(NRANKS)],
        [STOP - 8 if rank in broken else done for rank, done in enumerate(finished)],
        only_active,
        without,
    )


@BOTH_KINDS
@pytest.mark.parametrize("broken", [[0], [5], [2, 7], [1, 3, 4]])
def test_ranks_that_do_not_see_their_calls_finish(tmp_path, broken, only_active):
    found = after_gpu_errors(tmp_path, broken, broken[:1], only_active)
    assert (found.code, found.blamed) == (1, [("frozen_rank", broken)])


@BOTH_KINDS
def test_a_frozen_rank_that_made_every_call_is_only_suspected(tmp_path, only_active):
    found = after_gpu_errors(tmp_path, [5], [], only_active)
    assert (found.code, found.blamed) == (5, [("frozen_rank", [5])])


@BOTH_KINDS
@pytest.mark.parametrize("without", [0, 4, 7])
def test_an_innocent_rank_without_a_dump_is_not_named(tmp_path, without, only_active):
    assert after_gpu_errors(tmp_path, [5], [5], only_active, [without]).blamed == [("frozen_rank", [5])]


@BOTH_KINDS
@pytest.mark.parametrize("stuck", [[3], [0, 6]])
def test_hosts_that_stopped_making_calls(tmp_path, stuck, only_active):
    enqueued = [STOP if rank in stuck else STOP + 12 for rank in range(NRANKS)]
    found = dumped(tmp_path, enqueued, finished_calls(dict.fromkeys(stuck, STOP)), only_active)
    assert (found.code, found.blamed) == (1, [("missing_rank", stuck)])


@BOTH_KINDS
@pytest.mark.parametrize("its_host_waits", [False, True])
def test_a_rank_that_a_link_holds_in_one_call_is_not_blamed(tmp_path, its_host_waits, only_active):
    enqueued, finished = [STOP + 12] * NRANKS, finished_calls({2: STOP})
    enqueued[2], finished[2] = STOP if its_host_waits else STOP + 12, STOP - 1
    found = dumped(tmp_path, enqueued, finished, only_active)
    assert found.code == 5 and not any(ranks for _, ranks in found.blamed)


@BOTH_KINDS
@pytest.mark.parametrize("seed", range(21))
def test_dumps_of_a_running_job_at_different_moments_blame_nobody(tmp_path, seed, only_active):
    draw = random.Random(seed)
    spread, ahead = draw.choice([1, 3, 8, 20]), draw.choice([1, 4, 10])
    finished = [20 + draw.randint(0, spread) for _ in range(NRANKS)]
    found = dumped(tmp_path, [done + ahead for done in finished], finished, only_active)
    assert found.code == (5 if found.findings else 0)


@pytest.mark.parametrize("later", [2, 6, 12, 20])
def test_a_rank_that_has_finished_everything_is_not_missing(tmp_path, later):
    enqueued, finished = [STOP + 2] * NRANKS, [STOP] * NRANKS
    enqueued[3] = finished[3] = STOP + later
    found = dumped(tmp_path, enqueued, finished, only_active=True)
    assert found.code == 5 and not any(ranks for _, ranks in found.blamed)


@pytest.mark.parametrize(
    ("job", "blamed"), [("gpu_error_1st", ("frozen_rank", [12, 14])), ("lock_gil_1st", ("missing_rank", [9, 14]))]
)
def test_real_dumps_with_injected_faults(tmp_path, job, blamed):
    found = analysed(shared_copy(f"real/{job}", tmp_path))
    assert (found.code, found.blamed) == (1, [blamed])
