"""The manual's command lines, suites and links are those of today's product."""

import os
import re
import shlex

import pytest

from ccbench.accept import suite as suites
from tests.support.harness import ROOT, environment
from tests.support.stored_runs import cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Commands that have no dry run, or that need a file or a GPU.
_NOT_DRY = re.compile(r"compare|fleet|report|shims|--install-completion|hccl_demo|\w+_perf|.*(\.yaml|nccl-direct)")


def blocks(language):
    return [text for page in PAGES for text in re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)]


def command_lines():
    lines = (line for block in blocks("sh") for line in block.splitlines())
    found = (re.match(r"(?:(?:srun|mpirun|torchrun) [^#]*?)?ccbench ([^#&]+)", line) for line in lines)
    return sorted({line[1].strip() for line in found if line and not _NOT_DRY.match(line[1])})


@pytest.mark.parametrize("line", command_lines())
def test_a_command_line_is_accepted(monkeypatch, tmp_path, line):
    monkeypatch.setattr(os, "environ", environment({"CCBENCH_DEVICE": "cpu", "CCBENCH_NRANKS": 16}))
    monkeypatch.chdir(tmp_path)
    said = cli(*shlex.split(line), "--dry-run")
    assert said.code == 0 and "setting" in said.out


@pytest.mark.parametrize("text", [block for block in blocks("yaml") if "checks:" in block], ids=lambda text: text[:40])
def test_a_suite_loads(tmp_path, text):
    (tmp_path / "suite.yaml").write_text(text)
    assert len(suites.load(tmp_path / "suite.yaml").checks) == text.count("- name:")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else []
        assert path.exists() and anchor in [
            "",
            *(re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings),
        ]
