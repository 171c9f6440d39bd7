"""Opens what `--impl` names, on every rank alike."""

import importlib.machinery
import importlib.util
import pkgutil
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ccbench import backends
from ccbench.backends import accelerators
from ccbench.backends.device import reopened
from ccbench.core.errors import UsageError
from ccbench.core.text import first_given, one_line, printable
from ccbench.implementations.implementation import Implementation
from ccbench.job.progress import OPENING
from ccbench.job.stage import Job
from ccbench.settings.implementations import (
    NAMED_BACKENDS,
    SYMM_MEM,
    SYMM_MEM_VARIANTS,
    entry_points,
    is_file,
    names_of,
)
from ccbench.settings.resolve import Settings

FUNCTIONS = (
    *("all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast"),
    *("all_gather_gemm", "gemm_reduce_scatter"),
    *("dispatch", "combine", "redispatch"),
)
"""The functions that an implementation may define."""
_PATHS_OF_PYTHON = len(sys.path)  # a file's folder goes after them, so that it hides no installed module


def open_implementations(
    job: Job,
    settings: Settings,
    broken: Collection[str] = (),
    all_reduce_variants: bool = True,
    shipped: Mapping[str, Callable[[Job], Implementation]] = {},
) -> list[Implementation]:
    """Opens each implementation that --impl names, or without it the job's backend alone. All ranks call this.

    broken: the names of those that failed in earlier workers. They are not loaded, and come back as `missing`.
    all_reduce_variants: on a GPU, `symm-mem` stands for its three all_reduces. If off, it is the fused GEMMs.
    shipped: how to open each of the command's own implementations, such as moe's DeepEP. One that has `functions`
        gets a process group, as a user's file does.
    """
    listed: list[str] = []
    for given in settings.values.get("impl", ()):
        has_variants = given == SYMM_MEM and all_reduce_variants and job.device.kind == "cuda"
        listed += SYMM_MEM_VARIANTS if has_variants else [given]
    opener, opened = _Opener(job, settings, shipped), []
    for given, name in zip(listed, names_of(listed, shipped), strict=True):
        job.progress.mark(OPENING, name)
        own = Implementation(name, job, "it broke earlier") if name in broken else opener.open(given, name)
        missing = job.control.decide(own.missing, first_given)
        opened.append(replace(own, missing=missing))
    job.progress.mark(OPENING, "")
    return opened or [Implementation("", job)]


class _Opener:
    def __init__(self, job: Job, settings: Settings, shipped: Mapping[str, Callable[[Job], Implementation]]) -> None:
        self._job, self._settings, self._shipped = job, settings, shipped
        self._ambiguous = _ambiguous_modules(settings.values.get("impl", ()))

    def open(self, given: str, name: str) -> Implementation:
        if given in self._shipped:
            return self._of_command(given, name)
        if given in NAMED_BACKENDS:
            return self._backend(given, name)
        if given in (SYMM_MEM, *SYMM_MEM_VARIANTS):
            return self._symmetric_memory(given, name)
        return self._plug_in(given, name)

    def _with_backend(self, backend: str) -> Job:
        job = self._job
        if job.backend.name == backend:
            return job
        assert job.meeting
        device = reopened(job.device, backend)
        opened = backends.open_backend(replace(job.settings, backend=backend), device, job.meeting)
        return replace(job, device=device, backend=opened)

    @cached_property
    def _through_torch(self) -> Job:
        """The job with torch's backend for its device. It is opened once, since the ranks make its store together."""
        return self._with_backend(self._job.device.accelerator.backend)

    def _backend(self, backend: str, name: str) -> Implementation:
        job, accelerator = self._job, self._job.device.accelerator
        if accelerators.is_cpu(backend, "auto"):
            suits_device = job.device.is_cpu
        else:
            suits_device = accelerator in accelerators.candidates(backend, "auto")
        if not suits_device:
            return Implementation(name, job, f"{backend} does not run on this job's device, {job.device.kind}")
        if backend == "mpi" and job.backend.name != "mpi":
            return Implementation(name, job, "mpi needs mpi4py, --backend mpi, and mpirun, srun or no launcher")
        if backends.needs_torch(backend):
            return Implementation(name, self._through_torch)
        try:
            return Implementation(name, self._with_backend(backend))
        except UsageError as error:
            return Implementation(name, job, str(error))

    def _of_functions(self, name: str, functions: Any, declines: Any) -> Implementation:
        from ccbench.implementations.functions import FunctionBackend

        def lacking_or_declined(test: str, *case: Any) -> str:
            return declines(test, *case) if test in FUNCTIONS and hasattr(functions, test) else f"it has no {test}"

        job: Any = self._through_torch
        job = replace(job, backend=FunctionBackend(functions, job.backend, job.device))
        return Implementation(name, job, functions=functions, declines=lacking_or_declined)

    def _of_command(self, given: str, name: str) -> Implementation:
        own = self._shipped[given](self._job)
        if own.functions is None:
            return replace(own, name=name)
        job: Any = self._through_torch
        job.backend.make_default_group()
        return replace(self._of_functions(name, own.functions, own.declines), missing=own.missing)

    def _symmetric_memory(self, given: str, name: str) -> Implementation:
        if self._job.device.kind != "cuda":
            return Implementation(name, self._job, "symmetric memory needs a GPU")
        job: Any = self._through_torch
        job.backend.make_default_group()
        from ccbench.implementations import symmetric_memory

        functions, declines = symmetric_memory.FUNCTIONS[given](), partial(symmetric_memory.declines, job)
        return replace(self._of_functions(name, functions, declines), missing=symmetric_memory.why_missing(job, given))

    def _plug_in(self, given: str, name: str) -> Implementation:
        """A file, or an entry point."""
        job: Any = self._through_torch
        job.backend.make_default_group()  # dist.get_rank(group) and many others need one
        try:
            functions = _load_file(given, name, self._ambiguous) if is_file(given) else entry_points()[given].load()
        except (Exception, SystemExit) as error:
            if isinstance(error, ImportError) and not is_file(given):
                return Implementation(name, self._job, f"it cannot be imported: {one_line(error, 200)}")
            raise self._settings.refuse("impl", f"cannot load {given}: {_described(error, given)}") from None
        if not any(hasattr(functions, function) for function in FUNCTIONS):
            problem = f"finds no collective in {given}; define one of {', '.join(FUNCTIONS)}"
            raise self._settings.refuse("impl", problem)
        placements = getattr(functions, "PLACEMENTS", ["out"])
        is_list = isinstance(placements, tuple | list) and bool(placements)
        if not is_list or not all(placement in ("in", "out") for placement in placements):
            problem = f"finds PLACEMENTS = {placements!r:.40} in {given}; write ('in',), ('out',) or ('out', 'in')"
            raise self._settings.refuse("impl", problem)
        return self._of_functions(name, functions, partial(_declined_by, functions))


def _load_file(path: str, name: str, ambiguous: Collection[str]) -> Any:
    """Loads it as a module, so that it can import the files beside it, and Triton can find its source.

    If v1/kernel.py and v2/kernel.py each import a helper.py beside them, `helper` is `ambiguous`. Each file gets its
    own while it loads. A later import of it fails, since it might get the other candidate's.
    """
    source, module_name = Path(path).absolute(), f"ccbench_impl_{name}"
    spec = importlib.util.spec_from_loader(module_name, importlib.machinery.SourceFileLoader(module_name, str(source)))
    assert spec
    sys.modules[module_name] = module = importlib.util.module_from_spec(spec)
    for loaded in [loaded for loaded in sys.modules if loaded.partition(".")[0] in ambiguous]:
        del sys.modules[loaded]
    sys.path.insert(_PATHS_OF_PYTHON, str(source.parent))
    exec(compile(source.read_bytes(), source, "exec"), vars(module))  # the loader would write bytecode beside it
    sys.modules.update(dict.fromkeys(ambiguous))  # type: ignore[arg-type]
    return module


def _ambiguous_modules(listed: Sequence[str]) -> set[str]:
    """The names of the modules that lie in more than one of the candidates' folders, and are not installed."""
    folders = {str(Path(given).absolute().parent) for given in listed if is_file(given)}
    times_found = Counter(module.name for folder in folders for module in pkgutil.iter_modules([folder]))
    several = (name for name, times in times_found.items() if times > 1 and name not in sys.modules)
    return {name for name in several if not importlib.util.find_spec(name)}


def _described(error: BaseException, path: str) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if Path(path).name in frame.filename]
    where = f" at line {lines[-1]}" if lines else ""
    return f"{type(error).__name__}{where}: {printable(one_line(error, 300))}; fix that, or leave it out"


def _declined_by(functions: Any, test: str, dtype: str, op: str, size_bytes: int, members: Sequence[int]) -> str:
    if hasattr(functions, "supports") and not functions.supports(test, dtype, op, size_bytes, len(members)):
        return "its supports() declines this case"
    return ""
