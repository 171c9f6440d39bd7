"""The lines that a suite prints for one check."""

import pytest

from ccbench.core.errors import Finding
from ccbench.results.records import CheckRow
from ccbench.views.verdicts import check_lines, checks_grid


@pytest.mark.parametrize(
    ("status", "measured", "is_shown"), [("ok", 12, True), ("slow", 8, True), ("wrong", 12, False)]
)
def test_a_figure_that_meets_its_limit_does_not_stand_beside_a_fail(status, measured, is_shown):
    figures = {"measured": measured, "required": 10, "unit": "GB/s", "margin_pct": 10.0 * (measured - 10)}
    row = CheckRow(check="all", status=status, limit="min_busbw", rows=2, where="on node0", **figures)
    text = "\n".join(check_lines(row, {}, name_width=3))
    assert ("needs at least 10 GB/s" in text, "on node0" in text) == (is_shown, is_shown)


def test_a_table_says_why_a_check_failed_that_met_its_limit():
    loss = Finding(topic="packet_loss", text="node2 loses packets", exit_code=1)
    figures = {"measured": 12, "required": 10, "unit": "GB/s", "margin_pct": 20.0}
    row = CheckRow(check="all", status="failed", limit="min_busbw", findings=(loss,), **figures)
    assert checks_grid("", [row], lambda check: {}).rows[0][-1] == "meets this limit, but node2 loses packets"
