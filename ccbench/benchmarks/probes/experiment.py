"""What a probe sets up for one case, and what it finds out. A step shorter than the timer's tick is timed in chains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np
from numpy.typing import ArrayLike

from ccbench.measure.stats import spread_pct

LEAST_GROWTH = 1.5

Chain = Callable[[int], float]
"""Runs that many steps, checks what they computed, and returns the seconds that they took."""


class UnsupportedError(Exception):
    """The device, or what is installed, cannot run this case."""


class WrongResultError(Exception):
    """The device computed something else than the host."""


class StalledError(Exception):
    """The device stopped making progress in this case. Other cases may still run."""


class NoFigureError(Exception):
    """The case computed the right result, but its times give no figure. That is no evidence against the device."""


@dataclass(frozen=True)
class ProbeFigure:
    samples: Sequence[float]  # one for each trial, in the probe's unit
    item_bytes: int | None = None  # where the unit is 10^9 items a second
    growth: float | None = None
    clock_MHz: float | None = None
    throttle: str = ""
    note: str = ""


def expect(what: str, found: ArrayLike, expected: ArrayLike) -> None:
    found, expected = np.broadcast_arrays(np.atleast_1d(found), expected)
    if len(wrong := np.flatnonzero(found != expected)):
        where = f"{len(wrong)} of {found.size} wrong, first at {wrong[0]}: " if found.size > 1 else ""
        raise WrongResultError(f"{what}: {where}expected {expected[wrong[0]]}, found {found[wrong[0]]}")


@dataclass(frozen=True)
class Experiment:
    trial: Callable[[], float]  # checks what it computed, and returns the seconds for one step, copy or product
    conclude: Callable[[list[float]], ProbeFigure]  # from the seconds of the timed trials
    warm_up: Callable[[], object] | None = None  # else one more trial


@dataclass(frozen=True)
class ChainTimes:
    """A chain and the empty loop, each at some length and at twice that."""

    short_s: float
    long_s: float
    empty_short_s: float = 0.0
    empty_long_s: float = 0.0

    def step_s(self, steps: int) -> float:
        """The time of one step, without the launch and without the loop around it.

        Say 1000 steps take 50 us and 2000 take 95, while the empty loop takes 10 and 15. The 1000 extra steps took
        45 us, of which the loop took 5. So a step takes 40 ns.
        """
        return ((self.long_s - self.short_s) - (self.empty_long_s - self.empty_short_s)) / steps


def time_step(chain: Chain, empty: Chain, steps: int, note: str = "") -> Experiment:
    """Its figure is nanoseconds a step."""
    trials: list[ChainTimes] = []

    def trial() -> float:
        trials.append(ChainTimes(chain(steps), chain(2 * steps), empty(steps), empty(2 * steps)))
        return trials[-1].step_s(steps)

    return Experiment(trial, lambda times_s: replace(step_cost(trials[1:], steps), note=note))


def growth_of(trials: Sequence[ChainTimes]) -> float:
    growth = median(trial.long_s / trial.short_s for trial in trials)
    if growth < LEAST_GROWTH:
        raise NoFigureError(f"twice the steps took {growth:.2f} times as long, so the time is not the steps'")
    return growth


def step_cost(trials: Sequence[ChainTimes], steps: int) -> ProbeFigure:
    growth, net_ns = growth_of(trials), [trial.step_s(steps) * 1e9 for trial in trials]
    if median(net_ns) <= 0 or (spread_pct(net_ns) or 0) > 100:
        raise NoFigureError("the noise is larger than the time of the steps; is something else using the device?")
    return ProbeFigure(net_ns, growth=growth)
