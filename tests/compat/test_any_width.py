"""Scripts parse the drop-ins' output, so the terminal's width changes none of it."""

from dataclasses import replace

import pytest

from ccbench.benchmarks.links.settings import LinkSettings
from ccbench.compat.hccl_demo import flags as hccl_flags
from ccbench.compat.hccl_demo.scale_validation import ScaleReport
from ccbench.compat.hccl_demo.view import HcclReport
from ccbench.compat.nccl_tests import flags as nccl_flags
from ccbench.compat.nccl_tests.view import NcclTable
from ccbench.core.errors import Finding
from ccbench.read import read_results
from tests.support.stored_runs import row, run

NCCL_COMMAND = nccl_flags.read("all_reduce_perf", ["--backend", "gloo"], {})
SETTINGS = {
    "nccl-tests": NCCL_COMMAND.sweep.settings.values,
    "hccl_demo": hccl_flags.read(["--test", "all_reduce"], {}).settings.values,
    "scale_validation": {},
}
VIEWS = {
    "nccl-tests": lambda: NcclTable(NCCL_COMMAND),
    "hccl_demo": HcclReport,
    "scale_validation": lambda: ScaleReport(LinkSettings()),
}


@pytest.mark.parametrize("tool", VIEWS)
def test_the_output_is_the_same_byte_for_byte(monkeypatch, capsys, tool):
    rows = [row(count=2**28, iters=20, placement=placement) for placement in ("out", "in")]
    remark = Finding(topic="note", text="a long remark " * 10)
    first, *rest = run(*rows, remark, settings=SETTINGS[tool], notes=("a long note " * 10,))
    described = {"pid": 1234567, "pci": "0000:18:00.0", "serial": "1654922006536", "cpus": "0-47,96-143"}
    ranks = tuple(replace(rank, device_name="NVIDIA H100 80GB HBM3", **described) for rank in first.ranks)
    outputs = set()
    for columns in ("", "80", "120"):
        monkeypatch.setenv("COLUMNS", columns)
        view = VIEWS[tool]()
        for record in (replace(first, ranks=tuple(replace(rank, device="cuda:0") for rank in ranks)), *rest):
            view(record)
        outputs.add(capsys.readouterr().out)
    assert len(outputs) == 1 and "1654922006536" in outputs.pop()


@pytest.mark.parametrize(
    "command", ["all_reduce_perf -b 4K -e 4K -n 2", "hccl_demo --test all_reduce --size 4K --loop 2"]
)
def test_a_log_from_a_narrow_terminal_is_read_back(job, tmp_path, command):
    label = "a label that pushes the backend's name past the eightieth column"
    result = job([*command.split(), "--backend", "gloo", "--label", label], env={"COLUMNS": 80})
    assert result.code == 0, result
    (stored,) = read_results(tmp_path / "stdout")
    assert [(each.backend, each.placement, each.size_bytes, each.status) for each in stored.rows] == [
        ("gloo", "in", 4096, "ok")
    ]
