"""Did a check's rows come from the devices, the backend, the variables and the ranks that the suite is for?"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ccbench.accept.evidence import Evidence, StageMatch
from ccbench.accept.suite import Check, Suite
from ccbench.core.text import some
from ccbench.results.records import REFERENCE_TOOLS, TORCH_NAMES
from ccbench.verdict.assessment import Symptom
from ccbench.verdict.checks import PLATFORM, RANKS
from ccbench.verdict.equals import may_be_built_so
from ccbench.verdict.runs import JudgedRun


def platform_symptoms(suite: Suite, check: Check, evidence: Evidence) -> Iterator[Symptom]:
    runs = [stage.stored.run for stage in evidence.stages]
    sources = [row for row in evidence.rows if row.backend] or runs
    for key, wanted, used in (
        ("device", suite.device, {source.device for source in sources}),
        ("backend", suite.backend, {source.backend for source in sources}),
    ):
        for other in sorted(used) if wanted else ():
            if wanted not in (other, TORCH_NAMES.get(other), *REFERENCE_TOOLS.get(other, ())):
                yield Symptom(
                    "failed", PLATFORM, f"the suite needs {key} {wanted} and the run used {other or 'an unknown one'}"
                )
    replaced = evidence.replaced_hosts
    ranks = [rank for stage in evidence.stages for rank in stage.stored.run.ranks if rank.host not in replaced[stage]]
    if others := [
        rank for rank in ranks if rank.device_name and suite.device_name.lower() not in rank.device_name.lower()
    ]:
        models, hosts = some(rank.device_name for rank in others), tuple(dict.fromkeys(rank.host for rank in others))
        text = f"the suite is for {suite.device_name} and found {models} on {some(hosts)}"
        yield Symptom("failed", PLATFORM, text, hosts if len(others) < len(ranks) else ())
    for stage in evidence.stages:
        unshown = [f"{name} was set" for name in check.env if name not in stage.tuning]
        if suite.device_name and not (
            stage.stored.run.ranks and all(rank.device_name for rank in stage.stored.run.ranks)
        ):
            unshown.append(f"the devices are {suite.device_name}")
        if unshown:
            text = f"the results do not show that {some(unshown)}; give our JSONL, or take that out of the suite"
            yield Symptom("inconclusive", "inconclusive", text, suspects=tuple(stage.stored.hosts))


def rank_symptoms(suite: Suite, check: Check, judged_runs: Sequence[JudgedRun[StageMatch]]) -> list[Symptom]:
    """Hosts that a check takes one by one are together one job."""
    jobs = defaultdict(list)
    for judged_run in judged_runs:
        jobs[
            judged_run.item.matched_rows.measurement,
            None if judged_run.item.matched_rows.is_one_host else id(judged_run),
        ].append(judged_run)
    of_jobs = (symptom for job in jobs.values() for symptom in _of_job(suite, check, job))
    return list(dict.fromkeys([*of_jobs, *(_packed(judged_runs) if check.limits else ())]))


def _packed(judged_runs: Sequence[JudgedRun[StageMatch]]) -> Iterator[Symptom]:
    """Hosts that only ever ran by themselves, and so had an easier task than those that crossed the network."""
    whole_jobs = [judged_run for judged_run in judged_runs if not judged_run.item.matched_rows.is_one_host]
    crossed = {host for judged_run in whole_jobs if len(judged_run.hosts) > 1 for host in judged_run.hosts}
    alone = dict.fromkeys(host for judged_run in whole_jobs for host in judged_run.hosts if host not in crossed)
    if crossed and alone:
        text = f"no run of {some(alone)} crossed the network, as those of other hosts did; run it as those"
        yield Symptom("inconclusive", "inconclusive", text, suspects=tuple(alone))


def _of_job(suite: Suite, check: Check, job: Sequence[JudgedRun[StageMatch]]) -> Iterator[Symptom]:
    if any(judged_run.item.matched_rows.job_ranks is None for judged_run in job):
        yield Symptom("missing", "missing", "the rank count is unknown; see --nranks")
        return
    ranks_by_host: dict[object, int] = {}  # two logs of one host are not twice its ranks
    for (_, place), ranks in _ranks_in_each_run(job).items():
        ranks_by_host[place] = min(ranks, ranks_by_host.get(place, ranks))
    covered, short = sum(ranks_by_host.values()), _short_hosts(job)
    hosts = tuple(dict.fromkeys(host for judged_run in job for host in judged_run.run.hosts))
    named = f" ({some(map(str, short.values()))})" if short else f" on {some(hosts)}" if hosts else ""
    on_accelerators = any(judged_run.run.run.device != "cpu" for judged_run in job)
    if covered < (needed := suite.min_ranks or 0):
        # A lone host that has most of the ranks lacks a device; one with half or fewer may lack the other hosts.
        alone = hosts if len(hosts) == 1 and on_accelerators and 2 * covered > needed else ()
        yield Symptom("failed", RANKS, f"too few ranks: {covered} of {needed}{named}", tuple(short or alone), hosts)
    elif short and on_accelerators and covered != needed:
        advice = f"if the hosts are meant to differ, write min_ranks: {covered}"
        if lacking := tuple(host for host, own in short.items() if not may_be_built_so(own.has, own.most)):
            yield Symptom("failed", RANKS, f"a device is missing{named}; {advice}", lacking, ())
        else:
            yield Symptom("inconclusive", RANKS, f"the hosts are of different sizes{named}; {advice}", (), tuple(short))
    for judged_run in job:
        matched_rows = judged_run.item.matched_rows
        if (ranks := matched_rows.ranks or covered) < (check.min_ranks or 0):
            text = f"too few ranks: {ranks} of {check.min_ranks}"
            if matched_rows.is_one_host and matched_rows.ranks and judged_run.hosts:
                yield Symptom("failed", RANKS, f"{text} on {some(judged_run.hosts)}", tuple(judged_run.hosts), ())
            else:
                yield Symptom("failed", RANKS, text + named, tuple(short), hosts)


def _ranks_in_each_run(job: Sequence[JudgedRun[StageMatch]]) -> Counter[tuple[int, object]]:
    """By stage and hosts. A host may hold several nodes."""
    ranks = Counter[tuple[int, object]]()
    for judged_run in job:
        ranks[id(judged_run.item.stage), frozenset(judged_run.subjects)] += judged_run.item.matched_rows.job_ranks or 0
    return ranks


class _Short(NamedTuple):
    host: str
    noun: str
    has: int
    most: int

    def __str__(self) -> str:
        return f"{self.host} has {self.has} {self.noun} and others {self.most}"


def _short_hosts(job: Sequence[JudgedRun[StageMatch]]) -> dict[str, _Short]:
    """The hosts that have fewer ranks or devices than the fullest."""
    ranks = {
        host: c.item.matched_rows.job_ranks or 0 for c in job if c.item.matched_rows.is_one_host for host in c.hosts
    }
    devices: dict[str, int] = {}
    for run in {id(judged_run.run): judged_run.run.run for judged_run in job}.values():
        ranks |= Counter(rank.host for rank in run.ranks)
        devices |= {host.name: host.devices for host in run.hosts if host.devices}
    short: dict[str, _Short] = {}
    for noun, counts in (("ranks", ranks), ("devices", devices)):
        most = max(counts.values(), default=0)
        short |= {host: _Short(host, noun, count, most) for host, count in counts.items() if count < most}
    return short
