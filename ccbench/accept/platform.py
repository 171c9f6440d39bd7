"""Did a check's rows come from the devices, the backend, the variables and the ranks that the suite is for?"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ccbench.accept.evidence import Evidence, Match
from ccbench.accept.suite import Check, Suite
from ccbench.core.text import some
from ccbench.results.records import REFERENCE_TOOLS, TORCH_NAMES
from ccbench.verdict.assessment import Symptom
from ccbench.verdict.checks import PLATFORM, RANKS
from ccbench.verdict.equals import may_be_built_so


def platform_symptoms(suite: Suite, check: Check, evidence: Evidence) -> Iterator[Symptom]:
    runs = [stage.stored.run for stage in evidence.stages]
    sources = [row for row in evidence.rows if row.backend] or runs
    yield from _other_than("device", suite.device, {source.device for source in sources})
    yield from _other_than("backend", suite.backend, {source.backend for source in sources})
    yield from _other_models(suite.device_name, evidence)
    for stage in evidence.stages:
        unproven = [f"{name} was set" for name in check.env if name not in stage.tuning]
        ranks = stage.stored.run.ranks
        if suite.device_name and not (ranks and all(rank.device_name for rank in ranks)):
            unproven.append(f"the devices are {suite.device_name}")
        if unproven:
            yield Symptom(
                "inconclusive",
                "inconclusive",
                f"the results do not show that {some(unproven)}",
                suspects=tuple(stage.stored.hosts),
                advice="give ccbench's own JSONL, or take that out of the suite",
            )


def _other_than(key: str, wanted: str, used: set[str]) -> Iterator[Symptom]:
    if not wanted:
        return
    for name in sorted(used):
        same_library = (name, TORCH_NAMES.get(name), *REFERENCE_TOOLS.get(name, ()))
        if wanted not in same_library:
            evidence = f"the run used {name or 'an unknown one'}"
            yield Symptom("failed", PLATFORM, f"the suite needs {key} {wanted}", evidence=evidence)


def _other_models(wanted: str, evidence: Evidence) -> Iterator[Symptom]:
    replaced = evidence.replaced_hosts
    ranks = [rank for stage in evidence.stages for rank in stage.stored.run.ranks if rank.host not in replaced[stage]]
    others = [rank for rank in ranks if rank.device_name and wanted.lower() not in rank.device_name.lower()]
    if others:
        hosts = tuple(dict.fromkeys(rank.host for rank in others))
        blamed = hosts if len(others) < len(ranks) else ()  # if no device is of that model, it is the wrong suite
        found = f"found {some(rank.device_name for rank in others)} on {some(hosts)}"
        yield Symptom("failed", PLATFORM, f"the suite is for {wanted}", blamed, evidence=found)


def rank_symptoms(suite: Suite, check: Check, matches: Sequence[Match]) -> list[Symptom]:
    """Holds each job to `min_ranks`. Where a check takes hosts one by one, all of them together count as one job."""
    jobs = defaultdict(list)
    for match in matches:
        matched = match.item.matched
        jobs[matched.measurement, None if matched.is_one_host else id(match)].append(match)
    symptoms = [symptom for job in jobs.values() for symptom in _symptoms_of_job(suite, check, job)]
    if check.limits:
        symptoms += _never_crossed_the_network(matches)
    return list(dict.fromkeys(symptoms))


def _never_crossed_the_network(matches: Sequence[Match]) -> Iterator[Symptom]:
    """Hosts that only ever ran by themselves had an easier task than those whose runs crossed the network."""
    whole_jobs = [match for match in matches if not match.item.matched.is_one_host]
    crossed = {host for match in whole_jobs if len(match.hosts) > 1 for host in match.hosts}
    alone = dict.fromkeys(host for match in whole_jobs for host in match.hosts if host not in crossed)
    if crossed and alone:
        yield Symptom(
            "inconclusive",
            "inconclusive",
            f"no run of {some(alone)} crossed the network",
            suspects=tuple(alone),
            evidence="the other hosts' runs did, under the same limit",
            advice="run it together with another host",
        )


def _symptoms_of_job(suite: Suite, check: Check, job: Sequence[Match]) -> Iterator[Symptom]:
    if any(match.item.matched.job_ranks is None for match in job):
        yield Symptom("missing", "missing", "the rank count is unknown", advice="give it with --nranks")
        return
    total, needed = _total_ranks(job), suite.min_ranks or 0
    hosts = tuple(dict.fromkeys(host for match in job for host in match.run.hosts))
    short = _short_hosts(job)
    counts = some(map(str, short.values()))
    on_hosts = f" on {some(hosts)}" if hosts and not short else ""
    on_accelerators = any(match.run.run.device != "cpu" for match in job)

    if total < needed:
        # A lone host with 7 of 8 ranks lacks a device. One with 8 of 16 more likely lacks the other host.
        lacks_device = len(hosts) == 1 and on_accelerators and 2 * total > needed
        blamed = tuple(short) or (hosts if lacks_device else ())
        yield Symptom("failed", RANKS, f"too few ranks: {total} of {needed}{on_hosts}", blamed, hosts, evidence=counts)
    elif short and on_accelerators and total != needed:
        advice = f"if the hosts are meant to differ, write min_ranks: {total}"
        if lacking := tuple(host for host, count in short.items() if not may_be_built_so(count.has, count.most)):
            yield Symptom("failed", RANKS, "a device is missing", lacking, (), evidence=counts, advice=advice)
        else:
            seen = "the hosts are of different sizes"
            yield Symptom("inconclusive", RANKS, seen, (), tuple(short), evidence=counts, advice=advice)

    for match in job:  # the check's own `min_ranks` is for each of its groups
        matched = match.item.matched
        ranks = matched.ranks or total
        if ranks >= (check.min_ranks or 0):
            continue
        seen = f"too few ranks: {ranks} of {check.min_ranks}"
        if matched.is_one_host and matched.ranks and match.hosts:
            yield Symptom("failed", RANKS, f"{seen} on {some(match.hosts)}", tuple(match.hosts), ())
        else:
            yield Symptom("failed", RANKS, seen + on_hosts, tuple(short), hosts, evidence=counts)


def _total_ranks(job: Sequence[Match]) -> int:
    """Within one run a host's groups add up, since it may hold several. Two logs of one host count only once."""
    in_each_run = Counter[tuple[int, object]]()
    for match in job:
        in_each_run[id(match.item.stage), frozenset(match.subjects)] += match.item.matched.job_ranks or 0
    fewest: dict[object, int] = {}
    for (_, hosts), ranks in in_each_run.items():
        fewest[hosts] = min(ranks, fewest.get(hosts, ranks))
    return sum(fewest.values())


class _ShortCount(NamedTuple):
    host: str
    noun: str  # ranks or devices
    has: int
    most: int

    def __str__(self) -> str:
        return f"{self.host} has {self.has} {self.noun} and others {self.most}"


def _short_hosts(job: Sequence[Match]) -> dict[str, _ShortCount]:
    """The hosts that have fewer ranks or devices than the fullest."""
    ranks: dict[str, int] = {}
    for match in job:
        if match.item.matched.is_one_host:
            ranks |= dict.fromkeys(match.hosts, match.item.matched.job_ranks or 0)
    devices: dict[str, int] = {}
    for run in {id(match.run): match.run.run for match in job}.values():
        ranks |= Counter(rank.host for rank in run.ranks)
        devices |= {host.name: host.devices for host in run.hosts if host.devices}
    short: dict[str, _ShortCount] = {}
    for noun, counts in (("ranks", ranks), ("devices", devices)):
        most = max(counts.values(), default=0)
        short |= {host: _ShortCount(host, noun, count, most) for host, count in counts.items() if count < most}
    return short
