"""A setting is declared once, as a field of a frozen dataclass. Its flag, key, variable and help follow from that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from ccbench.core import units


@dataclass(frozen=True)
class Declaration:
    parse: Callable[[str], Any]
    help: str
    metavar: str = ""
    short: str = ""
    shown_default: str = ""  # where the default is not a plain value
    positional: bool = False
    own_variable: str = ""  # where CCBENCH_<KEY> is taken by other software
    hccl: Mapping[str, Callable[[str], str]] = field(default_factory=dict)  # hccl_demo's variables, to our spelling
    family: str = ""  # the highest layer that names one of a family supplies all of it
    per_rank: bool = False  # ranks of one job may differ in it


@dataclass(frozen=True)
class Setting:
    key: str
    default: Any
    declared: Declaration

    @property
    def flag(self) -> str:
        return self.key.upper() if self.declared.positional else "--" + self.key.replace("_", "-")

    @property
    def variable(self) -> str:
        return self.declared.own_variable or f"CCBENCH_{self.key.upper()}"

    @property
    def is_switch(self) -> bool:
        return self.declared.parse is units.boolean

    @property
    def shown_default(self) -> str:
        return self.declared.shown_default or show(self.default)


def setting(default: Any, parse: Callable[[str], Any], help: str, **details: Any) -> Any:
    """A dataclass field that users can set. `details` are those of `Declaration`."""
    return field(default=default, metadata={"declared": Declaration(parse, help, **details)})


def settings_of(*groups: type[Any]) -> dict[str, Setting]:
    declared = (f for group in groups for f in fields(group) if "declared" in f.metadata)
    return {f.name: Setting(f.name, f.default, f.metadata["declared"]) for f in declared}


def show(value: object) -> str:
    """A value as a user would type it."""
    if isinstance(value, tuple | list):
        return ",".join(show(item) for item in value)
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, float):
        return f"{value:.12g}"
    return "" if value is None else str(value)
