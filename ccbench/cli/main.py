"""Picks the command, and turns its end into an exit code. It imports late, so that an early Ctrl-C is clean."""

import contextlib
import gc
import io
import os
import sys
from itertools import pairwise
from pathlib import Path
from typing import NoReturn

from ccbench.compat import DROP_INS, drop_in_named
from ccbench.core.loading import load_modules


def dispatch(arguments: list[str]) -> int:
    if arguments and (name := drop_in_named(arguments[0])) and "_CCBENCH_COMPLETE" not in os.environ:
        load_modules(drop_in := f"ccbench.compat.{DROP_INS[name]}.run")
        return int(sys.modules[drop_in].main(name, arguments[1:]))
    load_modules("ccbench.cli.commands")
    from ccbench.cli.commands import run_command

    return run_command(arguments)


def main() -> NoReturn:
    had_torch = "torch" in sys.modules
    if name := drop_in_named(Path(sys.argv[0]).name):  # a link to this program
        sys.argv.insert(1, name)
    try:
        code = _run(sys.argv[1:])
    except KeyboardInterrupt:
        os.write(2, b"ccbench: interrupted\n")
        code = 3
    for stream in filter(None, [sys.stdout, sys.stderr]):
        with contextlib.suppress(OSError):
            stream.flush()
    if "torch" in sys.modules and not had_torch:
        os._exit(code)  # its teardown takes half a second in each rank
    if (multiprocessing := sys.modules.get("multiprocessing")) and multiprocessing.active_children():
        os._exit(code)  # Python would wait for a killed worker that a hung driver holds
    gc.freeze()  # Python's own would search all objects for garbage
    sys.exit(code)


def _run(arguments: list[str]) -> int:
    from ccbench.core.errors import BrokenError, Exit, UsageError
    from ccbench.job.diagnostics import log, refuse, say

    try:
        if not isinstance(sys.stdout, io.TextIOBase):
            raise BrokenError("standard output is closed; send it to /dev/null instead")
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        code = dispatch(arguments)
        sys.stdout.flush()
        if code != 130:  # typer turns an interrupt into that
            return int(code)
        problem = "interrupted"
    except UsageError as error:
        _withdraw_verdicts(arguments)
        refuse(error)
        return int(Exit.USAGE)
    except KeyboardInterrupt:
        problem = "interrupted"
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        problem = "standard output was closed"
    except (BrokenError, OSError) as error:
        problem = str(error)
    except Exception as error:
        import traceback

        log.exception("internal error")
        where = traceback.extract_tb(error.__traceback__)[-1]
        problem = f"internal error: {error!r} ({where.filename} line {where.lineno}); please report it"
    _withdraw_verdicts(arguments)
    say(problem)
    return int(Exit.BROKE)


def _withdraw_verdicts(arguments: list[str]) -> None:
    """A command that gave no verdict must not leave an earlier one's PASS, even if its flags could not be parsed."""
    from ccbench.job.exports import withdraw_exports
    from ccbench.job.launchers import own_rank
    from ccbench.results import writers

    if own_rank(os.environ) or "--dry-run" in arguments:
        return
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]

    def named(key: str) -> str:
        flag = "--" + key.replace("_", "-")
        given = [value for word, value in pairwise(words) if word == flag]
        return given[-1] if given else os.environ.get(f"CCBENCH_{key.upper()}", "")

    with contextlib.suppress(OSError):
        writers.withdraw_stale(named("junit"), writers.IS_JUNIT)
        writers.withdraw_all_clear(named("exclude_file"))
        if arguments[:1] not in (["report"], ["compare"], ["info"], ["shims"]):  # these read no such variable
            withdraw_exports(named("prometheus"), named("html"))
