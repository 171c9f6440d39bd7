"""What every healthy sweep must show."""

import pytest

from ccbench.collectives.definitions import STANDARD_TESTS
from tests.support.harness import FILES

BUS_FACTORS = {"all_reduce": lambda n: 2 * (n - 1) / n} | dict.fromkeys(
    ["broadcast", "reduce", "send_recv"], lambda n: 1
)
QUICK = ["-n", 2, "-w", 0, *FILES]


def assert_checked(result, nranks, tests=STANDARD_TESTS):
    assert result.code == 0, result
    rows = result.rows
    assert len(rows) == int(rows[0]["rows_planned"])
    assert {row["test"] for row in rows if row["status"] == "ok"} == set(tests)
    for row in rows:
        assert int(row["nranks"]) == nranks
        if row["status"] == "unsupported":
            assert row["reason"] and row["time_us"] == row["wrong"] == ""
            continue
        assert (row["status"], row["wrong"]) == ("ok", "0")
        assert ("order" if row["test"] == "barrier" else "exact") in row["checks"]
        if nranks > 1 and row["test"] in set(STANDARD_TESTS) - {"barrier"}:
            algbw = int(row["size_bytes"]) / float(row["time_us"]) / 1e3
            factor = BUS_FACTORS.get(row["test"], lambda n: (n - 1) / n)(nranks)
            assert float(row["algbw_GBps"]) == pytest.approx(algbw, rel=1e-5)
            assert float(row["busbw_GBps"]) == pytest.approx(algbw * factor, rel=1e-5)
    assert result.out.splitlines()[-1].replace("; held to no speed limit", "") == result.records()[-1]["text"]
    assert not result.left
