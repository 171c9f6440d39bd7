"""What a command hands to a launch, and what its measurement hands back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ccbench.results.records import Finding, Row

if TYPE_CHECKING:
    from ccbench.job.join import Job


@dataclass(frozen=True)
class Planned:
    """The first thing that a measurement yields, once it has refused what it cannot do. It starts the output."""

    rows: int
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Stage:
    """Work for one fresh worker on every rank. Only what rank 0 yields is kept."""

    work: Callable[[Job], Iterable[Planned | Row | Finding]]
    env: Mapping[str, str] = field(default_factory=dict)
    default_env: Mapping[str, str] = field(default_factory=dict)  # set only where the user has not
    device_index: int | None = None  # this rank's device, where it is not the one of its local rank
