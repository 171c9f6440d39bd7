"""The command line that reproduces a failure."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from ccbench.benchmarks.verify.case import Case
from ccbench.benchmarks.verify.plan import SEARCH_KEYS, VerifyPlan
from ccbench.settings.implementations import names_of
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import show


@dataclass(frozen=True)
class Commands:
    plan: VerifyPlan
    job: JobSettings
    hosts: Sequence[str]  # of each rank
    device: str

    def of_cases(self, cases: Sequence[Case], backend: str, repeat: int = 1) -> str:
        """Runs just these cases.

        After a job on one host, it starts as many ranks as that had. After a job on several, it starts only as many
        as the cases need, so that it may fit on one.
        """
        listed, impl = self.plan.settings.values.get("impl", ()), cases[-1].impl
        if listed:
            as_typed = dict(zip(names_of(listed), listed, strict=True))  # such as mine: kernels/mine.py
            library = self._library([as_typed.get(impl, impl)])
        else:
            library = ["--backend", backend]
        nranks = len(self.hosts) if len(set(self.hosts)) == 1 else 1 + max(max(case.ranks) for case in cases)
        repeats = ["--repeat", str(repeat)] if repeat > 1 else []
        return self._line(["--case", "; ".join(map(str, cases)), *repeats, *library], nranks)

    def of_search(self, cases: int) -> str:
        """Runs the same search again, and stops after so many cases. It is for a failure that needs earlier calls."""
        settings, options = self.plan.settings, self.plan.options
        if options.case:
            words = ["--case", options.case, "--repeat", str(options.repeat)]
        else:
            words = [*options.test] if "test" in settings.given else []
            for key in SEARCH_KEYS:
                if key in settings.given and key not in ("test", "graphs"):
                    words += [settings.table[key].flag, show(settings.values[key])]
            if not options.graphs:
                words.append("--no-graphs")
            words += ["--cases", str(cases)]
        return self._line([*words, *self._library(settings.values.get("impl", ()))], len(self.hosts))

    def _library(self, implementations: Sequence[str]) -> list[str]:
        where = ["--device", self.device] if self.job.backend == "auto" else ["--backend", self.job.backend]
        return ["--impl", ",".join(implementations), *where] if implementations else where

    def _line(self, words: Sequence[str], nranks: int) -> str:
        shares = ["--share-device"] if self.job.share_device else []
        return shlex.join(["ccbench", "verify", *words, "--nranks", str(nranks), *shares])
