"""Which fields of a record are free text or settings, and so may hold a secret. All others are results, and stay."""

from dataclasses import replace
from typing import Any, TypeVar

from ccbench.core.errors import Finding
from ccbench.core.masking import masked, masked_settings, masked_variables
from ccbench.results.records import CheckRow, HostVerdict, Outcome, Record, Row, Run, StageInfo

R = TypeVar("R", bound=Record)


def without_secrets(record: R) -> R:
    """Every record passes through here before it is stored or shown, and again when it is read back."""
    changes: dict[str, Any] = {}
    if isinstance(record, Row | HostVerdict) and record.reason:
        changes["reason"] = masked(record.reason)
    elif isinstance(record, Finding | Outcome):
        changes["text"] = masked(record.text)
    elif isinstance(record, Run | StageInfo):
        changes["tuning"] = masked_variables(record.tuning)
        changes["hosts"] = tuple(replace(host, tuning=masked_variables(host.tuning)) for host in record.hosts)
    if isinstance(record, Finding):
        changes["evidence"], changes["advice"] = masked(record.evidence), masked(record.advice)
    elif isinstance(record, CheckRow):
        changes["findings"] = tuple(map(without_secrets, record.findings))
    elif isinstance(record, Run):
        changes["settings"] = masked_settings(record.settings)
        changes["notes"] = tuple(map(masked, record.notes))
        changes["label"] = masked(record.label)
    is_clean = all(getattr(record, name) == value for name, value in changes.items())
    return record if is_clean else replace(record, **changes)
