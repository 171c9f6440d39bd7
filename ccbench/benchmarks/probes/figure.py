"""What a probe finds out about one case."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


class UnsupportedError(Exception):
    """The device, or what is installed, cannot run this case."""


class WrongResultError(Exception):
    """The device computed something else than the host."""


class NoFigureError(Exception):
    """The case ran but cannot be timed, as after a stall. Other cases may still be."""


@dataclass(frozen=True)
class Figure:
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
