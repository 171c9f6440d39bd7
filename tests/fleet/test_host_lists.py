"""--inventory and --repaired, as people write them."""

from datetime import datetime

import pytest

from ccbench.fleet.host_lists import read_inventory, read_repairs
from tests.support.fleets import job
from tests.support.stored_runs import cli, save


def saved(folder, text):
    (folder / "list").write_bytes(text if isinstance(text, bytes) else text.encode())
    return str(folder / "list")


@pytest.mark.parametrize(
    "text",
    [
        "g08\ng09\ng10\n",
        "g[08-10]",
        "\ufeffHostname\r\n\r\ng08\r\n,,\r\ng[09,10] # rack 2\r\ng08",
        'NODELIST\n"g[08,09]";g10',
        "g08 slots=8\ng09 slots=8\ng10 slots=8",
    ],
)
def test_an_inventory(tmp_path, text):
    assert read_inventory(saved(tmp_path, text)) == ["g08", "g09", "g10"]


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("g[1-2] 2026-03-01", "00:00"),
        ("\ufeffhost;date;why\r\ng1;2026-03-01;new cable\r\n;;\r\ng2;2026/3/1;", "00:00"),
        ('"g1,g2","2026-03-01 14:30"', "14:30"),
        ("g1 g2\t2026-03-01T14:30:00+01:00 new NIC", "13:30"),
        ("g[1,2],2026-03-01T14:30:00.000Z", "14:30"),
        ("g[1,2] 2026-03-01 14:30 -0500 reset", "19:30"),
        ("g[1-2]\t2026-03-01\t14:30\tnew cable", "14:30"),
    ],
)
def test_repairs(tmp_path, text, time):
    at = datetime.fromisoformat(f"2026-03-01T{time}+00:00").timestamp()
    assert read_repairs(saved(tmp_path, text), 2e9) == {"g1": [at], "g2": [at]}


@pytest.mark.parametrize(
    ("flag", "text", "said"),
    [
        ("--inventory", "# none\n", "names no host"),
        ("--inventory", "a\ng[1-99999999999]", "line 2"),
        ("--inventory", "g[0-999][0-199,0-199,0-199]", "more than 200,000"),
        ("--inventory", "g[9-1]", "backwards"),
        ("--inventory", "g[1-4", "not a list"),
        ("--inventory", "$(reboot)", "not a host name"),
        ("--inventory", "Hall B\n\nhost\ng1", "line 3 is a heading"),
        ("--inventory", "host,rack\ng1,r1", "several columns"),
        ("--inventory", "g1\n".encode("utf-16"), "UTF-8"),
        ("--repaired", "g1", "gpu07 2026-03-01"),
        ("--repaired", "g1 01/02/2026", "not understood"),
        ("--repaired", "g1 2026-01-02 2:30 PM", "not understood"),
        ("--repaired", "g1 2026-01-02 14:30 CET", "not understood"),
        ("--repaired", "g1,2026-01-02,2:30 PM", "not understood"),
        ("--repaired", "g1\t2026-01-02\t14:30\tCET", "not understood"),
        ("--repaired", "g1 2026-01-02 14:30 UTC+2", "not understood"),
        ("--repaired", "g1 2026-02-30", "not a date"),
        ("--repaired", "g1 2999-01-01", "in the future"),
    ],
)
def test_a_bad_list_gets_one_line(tmp_path, flag, text, said):
    found = cli("fleet", save(tmp_path / "a.jsonl", job(1, "ab")), flag, saved(tmp_path, text))
    assert found.code == 2 and found.err.count("\n") == 1 and found.err.startswith(flag) and said in found.err


@pytest.mark.parametrize(
    "flags",
    [["--max-age", "7"], ["--max-age", "soon"], ["--next", "0"], ["--next", "4", "--csv", "-"], ["--inventory", "."]],
)
def test_a_bad_flag_gets_one_line(tmp_path, flags):
    found = cli("fleet", save(tmp_path / "a.jsonl", job(1, "ab")), *flags)
    assert found.code == 2 and found.err.count("\n") == 1 and flags[0] in found.err
