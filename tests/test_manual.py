"""The manual's commands run as printed, and print what it shows. tests/support/manual/pages.py has the rules."""

import os
import re

import pytest

from tests.support.harness import ROOT
from tests.support.manual.pages import PAGES, blocks_of, first_line_not_printed, problems, run_page

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def pages_with(tier):
    found = [page for page in PAGES if any(block.is_command and block.tier == tier for block in blocks_of(page))]
    return pytest.mark.parametrize("page", found, ids=lambda page: page.stem)


def check(page, tiers, folder):
    for block, result in run_page(page, tiers, folder):
        assert not list(problems(block, result)), f"{page.name} line {block.line}: {result}"


@pytest.mark.slow
@pages_with("cpu")
def test_commands(page, tmp_path):
    check(page, ["cpu"], tmp_path)


@pytest.mark.lab
@pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces need root")
@pages_with("lab")
def test_commands_on_netlab(page, tmp_path):
    check(page, ["cpu", "lab"], tmp_path)


@each_page
def test_no_block_goes_untested(page):
    blocks = blocks_of(page)
    for place, block in enumerate(blocks):
        if name := block.note("file"):
            assert any(name in later.text for later in blocks[place + 1 :]), f"line {block.line}: nothing uses {name}"
        elif test := block.note("tested by"):
            path, _, function = test.partition("::")
            assert f"def {function}(" in (ROOT / path).read_text(), f"line {block.line}"
        else:
            assert block.is_command or block.note("diagram"), f"line {block.line}"


@pytest.mark.parametrize(
    ("shown", "is_printed"),
    [
        ("node3 is slow: 12.5 GB/s\nFAIL: ...; exit 1", True),
        ("node2 is slow: 12.5 GB/s", False),
        ("FAIL: 4 rows; exit 5", False),
        ("FAIL: 4 rows\nnode3 is slow", False),
    ],
    ids=["other figures", "another host", "another exit code", "another order"],
)
def test_only_measured_numbers_may_differ_from_the_manual(shown, is_printed):
    printed = "# a header\nnode3 is slow:\n  0.011 GB/s\nFAIL: 12 rows; exit 1\n"
    assert (first_line_not_printed(shown, printed) is None) == is_printed


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], target
