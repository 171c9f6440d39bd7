"""A row of `ccbench doctor`: one check of a host, or of one of its parts."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import ClassVar

from ccbench.core.text import joined
from ccbench.results.records import ADDED, Measurement

NO_WORSE = "which makes it no worse"


@dataclass(frozen=True, slots=True, kw_only=True)
class DoctorRow(Measurement):
    """What could not be read has no value and the status `unchecked`."""

    KIND: ClassVar[str] = "doctor"
    POINT: ClassVar[str] = ""
    REMAKES_FINDINGS: ClassVar[bool] = True
    host: str = ""
    check: str
    value: str = ""
    expected: str = ""
    part: str = ""  # a port, a NIC, an interface, a GPU or a kernel module; empty for the host itself
    model: str = ""  # of that part. Only those of one model are compared
    job_ranks: int | None = None
    ignored: str = ""  # the status that it would have without --ignore
    own_status: str = field(default="", metadata=ADDED)  # its status before the hosts were compared

    @property
    def identity(self) -> tuple[Hashable, ...]:
        return self.host, self.check, self.part

    @property
    def differs(self) -> bool:
        """Whether it differs from most hosts, and passes all the same."""
        return self.status == "ok" and self.reason.endswith(NO_WORSE)

    @property
    def point(self) -> None:
        return None

    @property
    def title(self) -> str:
        return joined(joined(self.check, self.part, by=" of "), self.host, by=" on ")

    @property
    def raw_figure(self) -> None:
        return None

    @property
    def host_names(self) -> list[str]:
        return [self.host] if self.host else []

    @property
    def job_size(self) -> int | None:
        return self.job_ranks

    def cells(self) -> dict[str, object]:
        names = ("host", "check", "part", "value", "expected")
        return {name: getattr(self, name) for name in names}
