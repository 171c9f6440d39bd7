"""What differs between two runs, besides their figures."""

from collections import defaultdict

from ccbench.analysis.pooling import INCIDENTAL
from ccbench.config.declare import show
from ccbench.results.stored import StoredRun
from ccbench.text import some


def differences(base: StoredRun, new: StoredRun) -> list[tuple[str, str, str]]:
    """What, in BASE, in NEW."""
    mine, theirs = _facts(base), _facts(new)
    found = []
    for topic in mine:
        # A CSV or a log that is silent on a topic does not differ in it.
        if all(facts[topic] or stored.outcome for facts, stored in ((mine, base), (theirs, new))):
            absent = "unset" if topic == "tuning" else "-"
            names = mine[topic] | theirs[topic]
            if topic == "setting" and base.run.tool != new.run.tool:
                continue
            pairs = ((name, mine[topic].get(name, absent), theirs[topic].get(name, absent)) for name in names)
            found += [(f"{topic} {name}".strip(), was, now) for name, was, now in pairs if was != now]
    before, after = set(base.hosts), set(new.hosts)
    if before and after and before != after:
        found.append(("hosts", some(sorted(before - after)) or "-", some(sorted(after - before)) or "-"))
    return found


def _facts(stored: StoredRun) -> dict[str, dict[str, str]]:
    run = stored.run
    models = some(sorted({rank.device_name for rank in run.ranks if rank.device_name}))
    return {
        "tool": {"": run.tool},
        "ranks": {"": str(run.nranks)} if run.nranks else {},
        "device": {"": models} if models else {},
        "version": _across_hosts(run.versions, [(host.name, host.versions) for host in run.hosts]),
        "tuning": _across_hosts(run.tuning, [(host.name, host.tuning) for host in run.hosts]),
        "setting": {key: show(value) or "unset" for key, value in run.settings.items() if key not in INCIDENTAL},
    }


def _across_hosts(first: dict[str, str], hosts: list[tuple[str, dict[str, str]]]) -> dict[str, str]:
    """Rank 0's values, with the hosts that have others."""
    odd: dict[str, list[str]] = defaultdict(list)
    for host, values in hosts:
        for name, value in values.items():
            if value != first.get(name):
                odd[name].append(f"{value} on {host}")
    return first | {name: f"{first.get(name, 'unset')} ({some(others, 3)})" for name, others in odd.items()}
