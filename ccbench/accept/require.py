"""A suite's `require:`, which fails a check unless its data took a given path, such as InfiniBand with GPUDirect."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ccbench.benchmarks.benchmark import Benchmark
from ccbench.core import units
from ccbench.core.errors import UsageError, suggestion
from ccbench.core.text import joined
from ccbench.hardware.networks import is_named
from ccbench.hardware.path import NO_NETWORK, PATH
from ccbench.settings.yamlfile import YamlTable
from ccbench.verdict.assessment import Symptom

Requirement = Mapping[str, str]
"""For each of a row's columns `network`, `gpudirect` and `nvls`, the value that it must have."""
BETWEEN_HOSTS = ("network", "gpudirect")
_KEYS = (*BETWEEN_HOSTS, "nvls")
_AS_WRITTEN = {"yes": "true", "no": "false"}
_OTHER_NAMES = {"infiniband": "IB", "roce": "IB", "tcp": "Socket", "sockets": "Socket"}  # as NCCL calls them


def shows_path(benchmark: Benchmark[Any, Any]) -> bool:
    return hasattr(benchmark.row, "gpudirect")


def read_requirement(table: YamlTable) -> dict[str, str]:
    if "require" not in table:
        return {}
    if not isinstance(given := table["require"], YamlTable) or not given:
        example = "{network: IB, gpudirect: true, nvls: true}"
        raise UsageError(f"{table.where('require')}: require needs keys with values, such as {example}")
    required = {}
    for written, text in given.items():
        where = f"{given.where(written)}: require"
        if (key := written.lower()) not in _KEYS:
            raise UsageError(f"{where} has no key {written[:60]!r}; {suggestion(key, _KEYS)}")
        if not isinstance(text, str) or not re.fullmatch(r"\w[\w /-]{0,40}", text := text.strip()):
            raise UsageError(f"{where} {key} needs one value, such as {'IB' if key == 'network' else 'true'}")
        try:
            if key == "network":
                required[key] = _OTHER_NAMES.get(text.lower(), text)
            else:
                required[key] = "yes" if units.boolean(text) else "no"
        except ValueError as error:
            raise UsageError(f"{where} {key} {text!r} {error}") from None
    return required


def default_env(required: Requirement, backend: str) -> dict[str, str]:
    """Between hosts that NVLink joins, NCCL would leave the required network unused."""
    needs_network = required.get("network", NO_NETWORK).lower() != NO_NETWORK
    return {"NCCL_MNNVL_ENABLE": "0"} if needs_network and backend not in ("mpi", "gloo") else {}


def _meets(key: str, wanted: str, value: str) -> bool:
    if key == "network":
        return is_named(wanted, value)
    return value in (wanted, "ready")  # NVLS need only be set up: NCCL chooses for which operations to use it


def path_symptoms(required: Requirement, rows: Iterable[Any]) -> Iterator[Symptom]:
    if not required:
        return
    measured = [row for row in rows if row.figure]
    for key, wanted in required.items():
        asked = f"`{key}: {_AS_WRITTEN.get(wanted, wanted)}` is required"
        is_unknown = False
        one_row_per_path = {(row.network, getattr(row, key), row.degraded_hosts): row for row in measured}
        for row in one_row_per_path.values():
            values = getattr(row, key).split("+")  # several, where ranks took different paths
            if key in BETWEEN_HOSTS and row.network == NO_NETWORK:
                advice = "run it on two hosts or more"
                yield Symptom("failed", PATH, f"{asked}, and nothing crossed a network", advice=advice)
            elif not any(values):
                is_unknown = True
            elif not all(_meets(key, wanted, value) for value in values):
                yield _not_met(asked, key, wanted, values, row.degraded_hosts)
        if is_unknown:
            yield Symptom(
                "inconclusive",
                "inconclusive",
                f"{asked}, and the path is unknown",
                evidence="only NCCL and RCCL log it",
                advice="use one of those; run nccl-tests with NCCL_DEBUG=INFO",
            )


def _not_met(asked: str, key: str, wanted: str, values: list[str], degraded_hosts: str) -> Symptom:
    # If no rank took the required path, the job is set up wrongly and no host is at fault. Nor is a host blamed for
    # having the slower path where that is the required one.
    some_met_it = any(_meets(key, wanted, value) for value in values)
    lacking = degraded_hosts if some_met_it and wanted not in ("no", "Socket") else ""
    if key != "network":
        values = ["it off" if value == "no" else "it on" for value in values]
    evidence = joined(f"NCCL's log shows {' and '.join(values)}", f"at its worst on {lacking}" if lacking else "")
    blamed = tuple(filter(None, lacking.split(",")))
    return Symptom("failed", PATH, f"{asked}, and is not met", blamed, evidence=evidence)
