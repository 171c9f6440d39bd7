"""The cost of one step that is shorter than the timer's tick, from the times of whole chains of steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from ccbench.benchmarks.probes.bench import Bench
from ccbench.benchmarks.probes.figure import Figure, NoFigureError
from ccbench.measure.figures import spread_pct

LEAST_GROWTH = 1.5

Chain = Callable[[int], float]
"""Runs that many steps, checks what they computed, and returns the seconds that they took."""


@dataclass(frozen=True)
class Trial:
    """A chain and the empty loop, each at some length and at twice that."""

    short_s: float
    long_s: float
    empty_short_s: float = 0.0
    empty_long_s: float = 0.0


def time_step(bench: Bench, chain: Chain, empty: Chain, steps: int) -> Figure:
    """Nanoseconds a step."""
    return step_cost(bench.repeat(lambda: Trial(chain(steps), chain(2 * steps), empty(steps), empty(2 * steps))), steps)


def growth_of(trials: Sequence[Trial]) -> float:
    growth = median(trial.long_s / trial.short_s for trial in trials)
    if growth < LEAST_GROWTH:
        raise NoFigureError(f"twice the steps took {growth:.2f} times as long, so the time is not the steps'")
    return growth


def step_cost(trials: Sequence[Trial], steps: int) -> Figure:
    """The longer chain less the shorter leaves out the launch and the set-up; the empty loop's share goes next."""
    growth = growth_of(trials)
    net_ns = [((t.long_s - t.short_s) - (t.empty_long_s - t.empty_short_s)) / steps * 1e9 for t in trials]
    if median(net_ns) <= 0 or (spread_pct(net_ns) or 0) > 100:
        raise NoFigureError("the noise is larger than the time of the steps; is something else using the device?")
    return Figure(net_ns, growth=growth)
