"""`accept --without-blamed`: which checks run again once hosts are blamed, and what that shows of the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ccbench.accept.suite import Check, Suite
from ccbench.core.errors import Finding, Topic
from ccbench.core.text import counted, joined, some
from ccbench.job.subset import ranks_without
from ccbench.results.records import CheckRow, Run
from ccbench.results.stored import WITHOUT_BLAMED
from ccbench.verdict.checks import blamed_by


@dataclass(frozen=True)
class Rerun:
    """The suite and the run as they are without the blamed hosts."""

    blamed: tuple[str, ...]
    suite: Suite  # with the checks to run again
    run: Run
    impossible: dict[str, str]  # why each other check that did not pass cannot run again

    @classmethod
    def of(cls, suite: Suite, run: Run, verdicts: Sequence[CheckRow]) -> "Rerun":
        blamed = blamed_by(verdicts)
        hosts = tuple(host for host in run.hosts if host.name not in blamed)
        ranks = ranks_without(run.ranks, blamed)

        def share(needed: int | None) -> int | None:
            """Scales `min_ranks` to the hosts that are left: 32 becomes 24 where 3 hosts of 4 are.

            It goes by hosts and not by ranks, since a blamed host may be one that lacks a device.
            """
            return None if needed is None else needed * len(hosts) // len(run.hosts)

        failed = {row.check for row in verdicts if row.status != "ok"}
        checks, impossible = [], {}
        for check in (check for check in suite.checks if check.name in failed):
            if obstacle := _obstacle(check, len(hosts)):
                impossible[check.name] = obstacle
                continue
            min_ranks = check.min_ranks if _is_of_one_host(check) else share(check.min_ranks)
            checks.append(replace(check, name=check.name + WITHOUT_BLAMED, rerun_of=check.name, min_ranks=min_ranks))
        smaller = replace(suite, checks=tuple(checks if blamed else ()), min_ranks=share(suite.min_ranks))
        run = replace(
            run, hosts=hosts, ranks=ranks, nranks=len(ranks), settings=run.settings | {"suite": smaller.record}
        )
        return cls(blamed, smaller, run, impossible)

    def finding(self, verdicts: Sequence[CheckRow]) -> Finding:
        """Says whether the other hosts pass, from the verdicts of the checks that ran again. It blames nobody."""
        if not self.blamed:
            return Finding(topic=Topic.WITHOUT_BLAMED, text="no host is blamed, so no check was run again")
        statuses = {row.rerun_of: row.status for row in verdicts}
        failed = [name for name, status in statuses.items() if status not in ("ok", "inconclusive")]
        undecided = [name for name, status in statuses.items() if status == "inconclusive"]
        doubts = joined(
            f"{some(failed, 3)} failed again" if failed else "",
            f"{some(undecided, 3)} could not be decided" if undecided else "",
            some((f"{name} was not run again ({why})" for name, why in self.impossible.items()), 3),
            by="; ",
        )
        if failed:
            cause, result = "failed", f"the rest do not pass: {doubts}"
        elif doubts:
            cause, result = "inconclusive", f"it is not known whether the rest pass: {doubts}"
        else:
            rest = f"{counted(len(self.run.ranks), 'rank')} on {counted(len(self.run.hosts), 'host')}"
            cause, result = "passed", f"the rest pass: {rest} passed {counted(len(statuses), 'repeated check')}"
        return Finding(topic=Topic.WITHOUT_BLAMED, text=f"without {some(self.blamed)}, {result}", cause=cause)


def _is_of_one_host(check: Check) -> bool:
    return check.plan.within_nodes or check.plan.settings.values.get("split") == "node"


def _obstacle(check: Check, hosts_left: int) -> str:
    """Why the check cannot run again; empty if it can."""
    if not hosts_left:
        return "no host is left"
    if hosts_left == 1 and not _is_of_one_host(check):
        return "one host is left, so nothing would cross the network"
    return "it names ranks" if any(check.plan.settings.values.get(key) for key in ("group", "pairs")) else ""
