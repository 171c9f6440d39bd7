"""The advice that the terminal gives is the advice of docs/findings.md."""

import re

import pytest

from ccbench.core.errors import Finding
from ccbench.verdict.advice import ADVICE, statement_of
from tests.support.harness import ROOT


def documented_advice():
    """For each topic in the page's tables, the first sentence of what to do."""
    advice = {}
    for topics, to_do in re.findall(r"^\| (`.*?) \| .* \| (.*) \|$", (ROOT / "docs/findings.md").read_text(), re.M):
        for topic in re.findall(r"`(.*?)`", topics):
            assert topic not in advice
            advice[topic] = to_do[0].lower() + to_do[1:].partition(". ")[0]
    return advice


def test_the_manual_and_the_code_give_the_same_advice():
    assert {topic: advice for topic, advice in documented_advice().items() if advice != "a remark"} == ADVICE


def test_advice_fits_one_line():
    assert [advice for advice in ADVICE.values() if len(f"  to do:    {advice}") > 80] == []


@pytest.mark.parametrize(("topic", "word"), [("slow_rank", "cable"), ("missing_rank", "stack")])
def test_a_topic_s_own_advice_goes_before_a_pattern_s(topic, word):
    assert word in statement_of(Finding(topic=topic, text="seen", exit_code=1)).advice


def test_a_remark_gets_no_advice_and_a_finding_keeps_its_own():
    assert not statement_of(Finding(topic="dip", text="seen")).advice
    assert statement_of(Finding(topic="dip", text="seen; wait", advice="wait", exit_code=5)).advice == "wait"
