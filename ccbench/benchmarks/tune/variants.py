"""A variant, and how --vary names them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from ccbench.benchmarks.sweep.settings import SweepSettings
from ccbench.core.errors import nearest
from ccbench.core.masking import is_secret, masked
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import plain_key, settings_of

OWN_SETTINGS = ("graph", "register", "placement", "same_buffers")
"""ccbench's own settings that can be varied. They change how an operation is run, and not which one it is."""
MOST_VARIANTS = 256
_UNSET = ("none", "off")  # for one of our own settings that has no such value
# A worker is forked, so it never reads what a process reads at its start. The others say who a rank is.
_FIXED = re.compile(r"LD_|PYTHON|MALLOC_|GLIBC_|CCBENCH_|MASTER_|(LOCAL_)?(RANK|WORLD_SIZE)$|NCCL_(DEBUG|HOSTID)")


@dataclass(frozen=True)
class Variant:
    """Changes to the current settings. An empty value unsets a variable, or gives a setting its default."""

    changes: tuple[tuple[str, str], ...] = ()
    only_for: str = ""  # the one test that it can affect, if there is only one

    @property
    def variables(self) -> dict[str, str]:
        return {name: value for name, value in self.changes if name not in OWN_SETTINGS}

    @property
    def settings(self) -> dict[str, str]:
        return {name: value for name, value in self.changes if name in OWN_SETTINGS}

    def within(self, current: Mapping[str, str]) -> "Variant":
        """Without what would change nothing."""
        changes = ((name, value) for name, value in self.changes if current.get(name, "").lower() != value.lower())
        return Variant(tuple(changes), self.only_for)

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" if value else f"{name} unset" for name, value in self.changes) or "current"


CURRENT = Variant()


@dataclass(frozen=True)
class Axis:
    """One --vary."""

    name: str
    values: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name}={','.join(self.values)}"


def combinations(axes: Sequence[Axis]) -> list[Variant]:
    return [Variant(changes) for changes in product(*([(axis.name, v) for v in axis.values] for axis in axes))]


def parse_axes(text: str) -> tuple[Axis, ...]:
    axes, count = tuple(_axis(line.strip()) for line in text.splitlines() or [""]), 1
    for place, axis in enumerate(axes):
        if any(axis.name == earlier.name for earlier in axes[:place]):
            raise ValueError(f"names {axis.name} twice; list all its values at once")
        if (count := count * len(axis.values)) > MOST_VARIANTS:
            raise ValueError(f"makes more than the limit of {MOST_VARIANTS} variants; list fewer values")
    return axes


def _axis(line: str) -> Axis:
    name, equals, text = (part.strip() for part in line.partition("="))
    if not equals or not re.fullmatch(r"[A-Za-z_][\w-]*", name, re.ASCII):
        raise ValueError("is not NAME=A,B; write one such as NCCL_ALGO=Ring,Tree")
    values = _values(text)
    if not all(value.isprintable() for value in values):
        raise ValueError("holds a control character; leave it out")
    if any(masked(value) != value for value in values):
        raise ValueError("holds a secret, which would be stored with the results; set it for the whole launch")
    if (key := plain_key(name).removeprefix("ccbench_")) in OWN_SETTINGS:
        return Axis(key, tuple(dict.fromkeys(_setting_value(key, value) for value in values)))
    ours = f"of our settings, only {', '.join(OWN_SETTINGS)} can be varied"
    if key in settings_of(SweepSettings, JobSettings) or "-" in name:
        raise ValueError(f"cannot be done: {ours}")
    if name.islower():
        meant = nearest(key, OWN_SETTINGS) or name.upper()
        raise ValueError(f"names no setting, and the libraries' variables are in capitals; did you mean {meant}?")
    if _FIXED.match(name) or is_secret(name):
        raise ValueError(f"cannot be done: {name} is fixed for a launch; make two runs and compare them")
    return Axis(name, tuple(dict.fromkeys(values)))


def _values(text: str) -> list[str]:
    if not text.startswith("["):
        return [value.strip() for value in text.split(",")]
    import yaml

    try:
        listed = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        listed = None
    if not isinstance(listed, list) or not listed or not all(isinstance(value, str) for value in listed):
        raise ValueError('is not a YAML list of values; write one such as [Simple, "LL,LL128"]')
    return ["" if value in ("null", "~") else value.strip() for value in listed]


def _setting_value(key: str, value: str) -> str:
    setting = settings_of(SweepSettings)[key]
    if not value or (value.lower() in _UNSET and not setting.is_switch):
        return ""
    try:
        if setting.declared.parse(value) == "both":
            raise ValueError("is two variants; write in,out")
    except ValueError as error:
        raise ValueError(f"has {key} {value[:40]!r}, which {error}") from None
    return value
