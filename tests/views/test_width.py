"""Text, tables and findings fit the terminal, and lose nothing on the way."""

import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccbench.cli.commands import _examples_of, commands
from ccbench.core.errors import Finding, Topic
from ccbench.core.statement import Statement
from ccbench.core.width import folded, folded_command
from ccbench.results.records import Outcome
from ccbench.views.findings import exclude_lines, finding_lines, last_lines
from ccbench.views.grid import Grid, as_text
from tests.support.stored_runs import cli

WORDS = st.lists(st.text("abc/-.", min_size=1, max_size=18), min_size=1, max_size=30).map(" ".join)
PASSED, FAILED = (Outcome(exit_code=code, text="", complete=True, held_to="held to each other") for code in (0, 1))


@pytest.fixture(autouse=True, scope="module", params=[80, 120])
def width(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COLUMNS", str(request.param))
        yield request.param


def widest(text):
    return max(map(len, text.splitlines()))


@given(WORDS)
def test_a_folded_remark_keeps_its_words_and_stays_a_comment(width, words):
    lines = folded(f"# {words}").splitlines()
    assert max(map(len, lines)) <= width and all(line.startswith("# ") for line in lines)
    assert " ".join(line[1:].strip() for line in lines) == words


def test_without_a_terminal_a_line_stays_whole(monkeypatch):
    monkeypatch.delenv("COLUMNS")
    assert folded("word " * 100) == "word " * 100


@given(st.integers(2, 12).flatmap(lambda count: st.lists(WORDS, min_size=count, max_size=count)))
def test_a_table_fits_and_keeps_every_word(width, cells):
    text = as_text(Grid("", [f"column{place}" for place in range(len(cells))], [cells]))
    assert widest(text) <= width and set(" ".join(cells).split()) <= set(text.split())


def test_a_folded_command_is_the_same_to_the_shell(width):
    command = "ccbench verify " + " ".join(f"--flag{number} a,b-c" for number in range(20))
    text = folded_command(command, "  ")
    assert widest(text) <= width and shlex.split(text.replace("\\\n", "")) == shlex.split(command)


def test_a_command_as_advice_can_be_pasted_though_it_has_quotes(width):
    case, path = "all_reduce" + " count=16" * 30, "a folder with spaces/" * 2 + "it's mine.py"
    command = shlex.join(["ccbench", "verify", "--case", case, "--impl", path])
    text = folded(f"  to do:    {command}")
    script = "ccbench() { printf '%s|' \"$@\"; }\n" + text.removeprefix("  to do:")
    _, _, pasted_case, _, pasted_path, _ = subprocess.check_output(["sh", "-c", script], text=True).split("|")
    assert widest(text) <= width and pasted_case.split() == case.split() and pasted_path == path


def test_a_finding_is_three_lines_and_is_said_once():
    finding = Finding.of("slow_host", Statement("node3 is slow", "12 GB/s in 6 pairs"), exit_code=1)
    assert finding_lines([finding, finding], FAILED) == [
        "node3 is slow",
        "  evidence: 12 GB/s in 6 pairs",
        "  to do:    exclude the host, and run `ccbench doctor` on it",
    ]


def test_a_busy_cpu_is_mentioned_only_where_it_may_explain_the_result():
    busy = [Finding(topic=Topic.CONTENDED_CPU, text="rank 0 waited")]
    assert (finding_lines(busy, PASSED), finding_lines(busy, FAILED)) == ([], ["# rank 0 waited"])


@given(WORDS, WORDS)
def test_the_last_line_has_the_verdict_and_the_exit_code(width, counts, held_to):
    lines = last_lines("FAIL", counts, held_to, 1)
    assert lines[-1].startswith("FAIL: ") and lines[-1].endswith("; exit 1") and len(lines[-1]) <= width
    assert counts in lines[0] and any(held_to in line for line in lines)


def test_an_exclude_flag_is_whole_or_absent():
    assert list(exclude_lines(["a", "b"])) == ["blamed: --exclude=a,b"]
    (line,) = exclude_lines([f"node{number}" for number in range(100)])
    assert "--exclude=" not in line and "94 more" in line


@pytest.mark.parametrize("name", commands())
def test_help_fits_and_begins_with_an_example_whose_flags_come_first(width, name):
    text = cli(name, "--help").out
    assert widest(text) <= width and text.index("Examples:") < text.index("--help")
    common = text.partition("Common options:")[2].partition("\n\n")[0]
    flags = {word for example in _examples_of(name) for word in example.split() if word.startswith("-")} - {"--"}
    assert flags <= set(common.replace(",", " ").split())
