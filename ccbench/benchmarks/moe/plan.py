"""The cases that the settings of `ccbench moe` select, and the shapes that cannot work."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ccbench.benchmarks.benchmark import Deferred, Plan
from ccbench.benchmarks.moe.counts_file import read_counts
from ccbench.benchmarks.moe.settings import (
    ALL_TO_ALL,
    DECODE_TOKENS,
    FP8,
    PREFILL_TOKENS,
    VALUES_PER_SCALE,
    MoeSettings,
    is_counts_file,
)
from ccbench.benchmarks.race.plan import RacePlan
from ccbench.core.text import counted, joined
from ccbench.job.launch import foresee
from ccbench.settings.implementations import with_backend_for
from ccbench.settings.resolve import Settings

DISPATCH, COMBINE = PHASES = ("dispatch", "combine")


@dataclass(frozen=True)
class MoeCase:
    """One shape to measure, which gives a dispatch row and a combine row. Its fields are columns of `MoeRow`."""

    tokens: int
    dtype: str
    hidden: int
    experts: int
    top_k: int
    routing: str  # a file goes by its name, without its folder
    expert_groups: int  # this and top_groups are 1 where groups do not limit the routing
    top_groups: int
    cached_layout: bool
    seed: int

    def __str__(self) -> str:
        return f"{counted(self.tokens, 'token')} of {self.shape}"

    @property
    def shape(self) -> str:
        """All but the number of tokens."""
        return joined(f"{self.hidden} {self.dtype}", self.choice, "cached layout" if self.cached_layout else "")

    @property
    def choice(self) -> str:
        """Such as `top 8 of 256 in 4 of 8 groups, zipf:1`."""
        groups = f" in {self.top_groups} of {self.expert_groups} groups" if self.expert_groups > 1 else ""
        seed = f"seed {self.seed}" if self.seed else ""
        return joined(f"top {self.top_k} of {self.experts}{groups}", self.routing, seed)

    def token_bytes(self, phase: str) -> int:
        """The size of one token, with its FP8 scales but without its experts' numbers and weights."""
        if phase == DISPATCH and self.dtype == FP8:
            return self.hidden + 4 * (self.hidden // VALUES_PER_SCALE)
        return 2 * self.hidden


@dataclass(frozen=True)
class MoePlan(Plan):
    @property
    def options(self) -> MoeSettings:
        return self.settings.of(MoeSettings)

    @classmethod
    def of(cls, settings: Settings) -> "MoePlan":
        if settings.values.get("impl", (ALL_TO_ALL,)) == (ALL_TO_ALL,):
            return cls(settings)
        return MoeRacePlan(with_backend_for(settings))

    def __post_init__(self) -> None:
        settings, options = self.settings, self.options
        step, why = (VALUES_PER_SCALE, ", which share a scale in FP8") if FP8 in options.dtype else (8, "")
        if options.hidden % step:
            raise settings.refuse(
                "hidden", f"is no multiple of {step} values{why}; {_next_multiple(options.hidden, step)} is"
            )
        if options.top_k > options.experts:
            raise settings.refuse("top_k", f"is more than {settings.cite('experts')}; give at most {options.experts}")
        if settings.values.get("deep_ep_sms", 0) % 2:
            raise settings.refuse("deep_ep_sms", "is odd, and half of them send while half receive; give an even one")
        self._refuse_bad_groups()

    def _refuse_bad_groups(self) -> None:
        settings, options = self.settings, self.options
        groups, top_groups = options.expert_groups, options.top_groups
        if options.experts % groups:
            raise settings.refuse("expert_groups", f"does not divide {settings.cite('experts')}; give one that does")
        if top_groups is None:
            if groups > 1:
                raise settings.refuse("expert_groups", "limits nothing alone; add --top-groups")
            return
        if top_groups > groups:
            raise settings.refuse("top_groups", f"is more than {settings.cite('expert_groups')}; give more groups")
        if (within := top_groups * options.experts // groups) < options.top_k:
            problem = f"leaves a token {counted(within, 'expert')}, fewer than {settings.cite('top_k')}; allow more"
            raise settings.refuse("top_groups", problem)

    def vet(self, nranks: int) -> None:
        if (experts := self.options.experts) % nranks:
            problem = f"cannot be spread evenly over {nranks} ranks; {_next_multiple(experts, nranks)} can"
            raise self.settings.refuse("experts", problem)

    def cases(self, on_cpu: bool) -> list[MoeCase]:
        options = self.options
        is_limited = options.top_groups not in (None, options.expert_groups)
        return [
            MoeCase(
                tokens=tokens,
                dtype=dtype,
                hidden=options.hidden,
                experts=options.experts,
                top_k=options.top_k,
                routing=_routing_name(options.routing),
                expert_groups=options.expert_groups if is_limited else 1,
                top_groups=(options.top_groups or 1) if is_limited else 1,
                cached_layout=options.cached_layout,
                seed=options.seed,
            )
            for dtype in options.dtype
            for tokens in options.tokens or ((DECODE_TOKENS,) if on_cpu else (DECODE_TOKENS, PREFILL_TOKENS))
        ]

    def counts(self) -> list[float]:
        """Each expert's count from the file of --routing. The list is empty if that names no file."""
        options = self.options
        if not is_counts_file(options.routing):
            return []
        try:
            counts = read_counts(Path(options.routing), options.experts)
        except ValueError as error:
            raise self.settings.refuse("routing", str(error)) from None
        if (used := sum(count > 0 for count in counts)) < options.top_k:
            problem = f"has tokens for {counted(used, 'expert')}, fewer than {self.settings.cite('top_k')}"
            raise self.settings.refuse("routing", f"{problem}; give the counts of a whole layer")
        return counts

    @cached_property
    def counts_digest(self) -> str:
        """Tells apart two files of one name; empty where the routing names none."""
        counts = self.counts()
        return f"sha256:{hashlib.sha256(str(counts).encode()).hexdigest()[:12]}" if counts else ""

    @property
    def inputs(self) -> Sequence[str]:
        return [*super().inputs, *filter(is_counts_file, [self.options.routing])]

    def check_files(self) -> None:
        super().check_files()
        self.counts()

    def preview(self) -> Iterator[str]:
        self.counts()
        nranks, on_cpu = foresee(self.settings)
        cases = self.cases(on_cpu)
        yield f"plan: dispatch and combine on {nranks} ranks on {'the CPU' if on_cpu else 'accelerators'}"
        yield from (f"  {case}" for case in cases)


@dataclass(frozen=True)
class MoeRacePlan(MoePlan, RacePlan):
    WORK = Deferred(f"{__package__}.worker:race")
    NEEDS_TORCH = True


def _routing_name(routing: str) -> str:
    """A file that is named `uniform` becomes `./uniform`, so that its rows are not taken for that routing's."""
    name = Path(routing).name
    return f"./{name}" if is_counts_file(routing) and not is_counts_file(name) else name


def _next_multiple(number: int, step: int) -> int:
    return number + -number % step
