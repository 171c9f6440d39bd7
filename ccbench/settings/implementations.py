"""`--impl`: which implementations a command measures. Nothing here imports one."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ccbench.core import units
from ccbench.core.errors import suggestion
from ccbench.settings.job import BACKENDS
from ccbench.settings.resolve import Settings, setting

ENTRY_POINTS = "ccbench.implementations"
SYMM_MEM = "symm-mem"
SYMM_MEM_VARIANTS = ("symm-mem-one-shot", "symm-mem-two-shot", "symm-mem-multimem")
NAMED_BACKENDS = tuple(name for name in BACKENDS if name != "auto")
MOST_IMPLEMENTATIONS = 16
_LONGEST_NAME = 40


def is_file(given: str) -> bool:
    return given.lower().endswith(".py")


def entry_points() -> Any:
    from importlib import metadata  # late, since it takes 20 ms

    return metadata.entry_points(group=ENTRY_POINTS)


def _implementation(own_names: Sequence[str], text: str) -> str:
    if is_file(text):
        return text
    shipped = (*NAMED_BACKENDS, *own_names)
    name = text.lower().replace("_", "-")
    for known in shipped:
        if known.replace("_", "-") == name:
            return known
    if text not in (installed := sorted(entry_points().names)):
        has_file = os.path.isfile(f"{text}.py")  # noqa: PTH113  # Path's own raises for a name that is too long
        fix = f"did you mean {text}.py?" if has_file else suggestion(name, [*shipped, *installed])
        raise ValueError(f"is neither a .py file nor a known name; {fix}")
    return text


def implementation_list(*own_names: str) -> Callable[[str], tuple[str, ...]]:
    """The parser of --impl, for a command that ships these besides the backends."""

    def parse(text: str) -> tuple[str, ...]:
        listed = units.listed(partial(_implementation, own_names), unique=False)(text)
        if len(listed) > MOST_IMPLEMENTATIONS:
            raise ValueError(f"names {len(listed)} and the limit is {MOST_IMPLEMENTATIONS}; make several runs")
        return listed

    return parse


@dataclass(frozen=True)
class ImplSettings:
    """A suite's check has no such key, so that a suite cannot run code."""

    impl: tuple[str, ...] = setting(
        (),
        implementation_list(SYMM_MEM, *SYMM_MEM_VARIANTS),
        f"Implementations to run side by side: backends, {SYMM_MEM}, your own FILE.py, or installed plug-ins.",
        metavar="LIST",
        shown_default="the backend",
    )


def names_of(listed: Sequence[str], own_names: Collection[str] = ()) -> list[str]:
    """For the column `impl`: a file goes by its stem, and the second of one name is `name#2`."""
    names, taken = [], Counter[str]()
    for given in listed:
        name = re.sub(r"[^\w.+-]", "_", Path(given).stem)[:_LONGEST_NAME] if is_file(given) else given
        if is_file(given) and name in (*NAMED_BACKENDS, *own_names):
            name += ".py"  # so that a user's nccl.py cannot be mistaken for the backend
        taken[name] += 1
        names.append(name if taken[name] == 1 else f"{name}#{taken[name]}")
    return names


def with_backend_for(settings: Settings) -> Settings:
    """Where --impl names only backends of the CPU, the job runs there. MPI must be the job's own backend to start."""
    values = settings.values
    named = set(values.get("impl", ())) & set(NAMED_BACKENDS)
    if not named or values["backend"] != "auto" or values["device"] not in ("auto", "cpu"):
        return settings
    if values["device"] == "auto" and not named <= {"gloo", "mpi"}:
        return settings
    can_start_mpi = find_spec("mpi4py") and "WORLD_SIZE" not in os.environ  # torchrun's ranks cannot start it
    backend = "mpi" if "mpi" in named and can_start_mpi else "gloo"
    return replace(settings, values={**values, "backend": backend})


def check_implementation_files(settings: Settings) -> None:
    """Refuses a file that is absent or is no Python, before any rank has loaded torch. It runs none."""
    for path in filter(is_file, settings.values.get("impl", ())):
        try:
            compile(Path(path).read_bytes(), path, "exec")
        except OSError as error:
            raise settings.refuse("impl", f"cannot read {path}: {error.strerror}; check the path") from None
        except (SyntaxError, ValueError) as error:
            raise settings.refuse("impl", f"cannot load {path}: {error}; fix that file") from None
