"""How often supervisors speak to each other, and from when silence or standing still means something."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Heartbeat:
    timeout_s: float
    budget_s: float = math.inf  # from when the ranks have met until there must be a verdict

    @property
    def beat_s(self) -> float:
        """The time between two beats: 2 s with the default timeout, and 0.25 s with a budget of 10 s."""
        return min(2.0, max(0.2, min(self.timeout_s / 10, self.budget_s / 40)))

    @property
    def silence_s(self) -> float:
        """A rank that has not been heard for this long is lost, if the others stand still too."""
        within_budget_s = max(1.5, self.budget_s / 8)
        return max(3 * self.beat_s, min(self.timeout_s / 2, 20, within_budget_s))

    @property
    def stuck_s(self) -> float:
        """At the end of a budget, ranks that have stood still for this long hang, and are not merely slow."""
        return max(3.0, self.budget_s / 3)


def reserve_s(budget_s: float, nranks: int) -> float:
    """The last part of a budget, which is kept for the workers to end and for the verdict to reach every rank.

    Of a budget of 10 s, that is 1 s for 8 ranks and 3 s for 4,000.
    """
    return min(1.0 + nranks / 2000, budget_s / 3)
