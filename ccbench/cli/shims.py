"""`ccbench shims`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from ccbench.compat import DROP_INS
from ccbench.core.errors import Exit, FlagError
from ccbench.core.text import printable
from ccbench.job.launch import own_command
from ccbench.results.files import write_whole
from ccbench.results.outputs import FileKind, Output, head, prepare
from ccbench.views.terminal import show

EXAMPLES = ("ccbench shims bin/",)

_START = "#!/bin/sh\n# Made by ccbench shims.\n"
_SHIM = FileKind("is another program", lambda path: head(path).startswith(_START))


def command(folder: Annotated[str, typer.Argument(metavar="DIR", help="It is made if need be.")]) -> int:
    """Makes a program for each of nccl-tests' names, and hccl_demo, that runs ccbench. It replaces no other file."""
    names = [*DROP_INS, *(f"{name}_mpi" for name in DROP_INS if name.endswith("_perf"))]
    paths = [Path(folder, name) for name in names]
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FlagError(f"{folder} cannot be made a folder: {error.strerror}; name another") from None
    prepare([Output.of_flag("the program", str(path), _SHIM) for path in paths])
    for path in paths:
        write_whole(str(path), f'{_START}exec {shlex.join(own_command([path.name]))} "$@"\n')
        path.chmod(0o755)
    advice = "put it on PATH, or give it to the tool that wants nccl-tests"
    show(printable(f"made {len(paths)} programs in {folder}; {advice}"))
    return Exit.OK
