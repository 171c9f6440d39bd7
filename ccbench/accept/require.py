"""A suite's `require:`, which holds the path that a check's rows took to what it names."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ccbench.benchmarks.benchmark import Benchmark
from ccbench.core import units
from ccbench.core.errors import UsageError, suggestion
from ccbench.hardware.networks import is_named
from ccbench.hardware.path import NO_NETWORK, PATH
from ccbench.settings.yamlfile import YamlTable
from ccbench.verdict.assessment import Symptom

Requirement = Mapping[str, str]
"""By the column of the row: a network's name, or yes or no."""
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
            named = _OTHER_NAMES.get(text.lower(), text)
            required[key] = named if key == "network" else "yes" if units.boolean(text) else "no"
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
    return value in (wanted, "ready")  # NVLS that is set up: whether it suits an operation is NCCL's choice


def path_symptoms(required: Requirement, rows: Iterable[Any]) -> Iterator[Symptom]:
    measured = [row for row in rows if row.figure] if required else []
    for key, wanted in required.items():
        asked = f"`{key}: {_AS_WRITTEN.get(wanted, wanted)}` is required"
        unknown = False
        for row in {(row.network, getattr(row, key), row.degraded_hosts): row for row in measured}.values():
            values = getattr(row, key).split("+")
            met = [_meets(key, wanted, value) for value in values]
            if key in BETWEEN_HOSTS and row.network == NO_NETWORK:
                yield Symptom("failed", PATH, f"{asked}, and nothing crossed a network")
            elif not any(values):
                unknown = True
            elif not all(met):
                # Where all ranks took the same path, it is the job's setup and no host's fault.
                lacking = row.degraded_hosts if any(met) and wanted not in ("no", "Socket") else ""
                found = " and ".join(
                    value if key == "network" else "it off" if value == "no" else "it on" for value in values
                )
                text = f"{asked}, and NCCL's log shows {found}" + (f", at its worst on {lacking}" if lacking else "")
                yield Symptom("failed", PATH, text, tuple(filter(None, lacking.split(","))))
        if unknown:
            fix = "only NCCL and RCCL log it, and nccl-tests only with NCCL_DEBUG=INFO"
            yield Symptom("inconclusive", "inconclusive", f"{asked}, and the path is unknown: {fix}")
