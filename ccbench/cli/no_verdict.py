"""After a command that was refused or broke: none of the files that it was to write may go on reading as success.

Its flags may not even have parsed, so the files' names are picked from the words, the variables and the config file.
"""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from ccbench.benchmarks.registry import BENCHMARKS, DEFAULT
from ccbench.cli.commands import commands
from ccbench.cli.options import own_words
from ccbench.core.errors import UsageError, nearest
from ccbench.job.launchers import own_rank
from ccbench.results.outputs import file_identity, head, withdraw_success
from ccbench.results.verdict_files import COMPARISON, FLEET_TABLE, VERDICT_FILES
from ccbench.settings import yamlfile
from ccbench.settings.resolve import plain_key, settings_of

_OWN_VERDICT_FILES = {"compare": {"csv": COMPARISON}, "fleet": {"csv": FLEET_TABLE}}


def withdraw_successes(all_arguments: Sequence[str]) -> None:
    arguments = own_words(all_arguments)
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]
    flags = {plain_key(word[2:]): value for word, value in pairwise(words) if word.startswith("--")}
    rank = flags.get("rank") or os.environ.get("CCBENCH_RANK") or str(own_rank(os.environ) or 0)
    is_other_rank = rank.isdecimal() and int(rank) > 0  # only rank 0 writes files
    if is_other_rank or "--dry-run" in arguments:
        return
    command = nearest(words[0] if words else "", commands()) or DEFAULT
    names = _from_settings(_setting_keys(command), flags.get("config")) | flags
    job_command = all_arguments[len(arguments) :]
    for key, kind in (VERDICT_FILES | _OWN_VERDICT_FILES.get(command, {})).items():
        if not (name := names.get(key)):
            continue
        # A file that the command line also names elsewhere may be an input, and is left alone.
        other_words = [word for before, word in pairwise(["", *words]) if plain_key(before[2:]) != key]
        if file_identity(name) not in map(file_identity, [*other_words, *job_command]):
            with suppress(OSError):
                withdraw_success(name, kind)


def _setting_keys(command: str) -> Collection[str]:
    if command == "accept":
        return VERDICT_FILES.keys()
    return settings_of(*BENCHMARKS[command].groups).keys() & VERDICT_FILES.keys() if command in BENCHMARKS else ()


def _from_settings(keys: Collection[str], config: str | None) -> dict[str, str]:
    names = {}
    if keys and (config := config or os.environ.get("CCBENCH_CONFIG")):
        names = {plain_key(key): value for key, value in _entries(Path(config)) if plain_key(key) in keys}
    return names | {key: value for key in keys if (value := os.environ.get(f"CCBENCH_{key.upper()}", "").strip())}


def _entries(config: Path) -> list[tuple[str, str]]:
    try:
        return [(key, value) for key, value in yamlfile.load(config).items() if isinstance(value, str)]
    except UsageError:  # a slip in one line leaves the others readable
        text = head(config) if os.path.isfile(config) and os.access(config, os.R_OK) else ""  # noqa: PTH113
        return re.findall(r"""^([\w-]+): +["']?([^\s"'#]+)""", text, re.MULTILINE)
