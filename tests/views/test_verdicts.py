"""The lines that a suite prints for one check."""

import pytest

from ccbench.results.records import CheckRow
from ccbench.views.verdicts import check_lines


@pytest.mark.parametrize(
    ("status", "measured", "is_shown"), [("ok", 12, True), ("slow", 8, True), ("wrong", 12, False)]
)
def test_a_figure_that_meets_its_limit_does_not_stand_beside_a_fail(status, measured, is_shown):
    figures = {"measured": measured, "required": 10, "unit": "GB/s", "margin_pct": 10.0 * (measured - 10)}
    row = CheckRow(check="all", status=status, limit="min_busbw", rows=2, where="on node0", **figures)
    text = "\n".join(check_lines(row, {}, name_width=3))
    assert ("needs at least 10 GB/s" in text, "on node0" in text) == (is_shown, is_shown)
