"""Jobs that torch 2.11 recorded on NCCL 2.28.9, with ranks that shared a GPU. tests/gpu records such anew."""

import shutil

import pytest

from tests.support.harness import SHARED
from tests.support.replays import analysed

RECORDED = SHARED / "samples/traces"
pytestmark = pytest.mark.skipif(not RECORDED.exists(), reason="needs ../shared/samples/traces")


def in_every_format(tmp_path, job):
    folder = shutil.copytree(RECORDED / job, tmp_path / job)
    return {way: analysed(folder / way) for way in ("profiler", "dump", "dump-json", "log")}


@pytest.mark.parametrize("job", ["late", "tp_dp", "pipeline"])
def test_every_format_gives_one_workload(tmp_path, job):
    found = in_every_format(tmp_path, job)
    assert len({each.workload for each in found.values()}) == 1
    assert all(row["observed_us"] for way in ("profiler", "dump") for row in found[way].rows)
    assert all("left out" not in each.notes for each in found.values())


def test_every_kind_of_call_is_read_alike_from_the_profiler_and_the_dump(tmp_path):
    found = in_every_format(tmp_path, "mixed")
    assert found["profiler"].workload == found["dump"].workload and "differ" not in found["dump"].notes
    assert all("splits: '256,512'" in each.workload for each in found.values())


def test_the_rank_that_slept_is_named(tmp_path):
    found = in_every_format(tmp_path, "late")
    assert found["profiler"].blamed == found["dump"].blamed == [("straggler", [1])]


def test_the_rank_that_stayed_away_is_named(tmp_path):
    assert in_every_format(tmp_path, "hang")["dump"].blamed == [("missing_rank", [1])]
