"""A fleet as CSV, JSONL, JUnit, Prometheus and a page. Each is one function from the fleet to the file's text."""

from collections import Counter
from dataclasses import replace
from datetime import datetime

from ccbench.core import __version__
from ccbench.core.errors import Finding
from ccbench.core.text import clock_time, utc_time
from ccbench.fleet.reading import COMMAND
from ccbench.fleet.view import groups_to_act_on, short_time, verdict_sentence
from ccbench.results.csv_format import csv_line
from ccbench.results.jsonl_format import jsonl_line
from ccbench.results.junit import JunitCase, Result, junit, result_of
from ccbench.results.records import Outcome, Record, Run
from ccbench.results.secrets import without_secrets
from ccbench.results.verdict_files import FLEET_COLUMNS, UNKNOWN_HOST, VERDICT_LABELS
from ccbench.verdict.fleet.status import Fleet
from ccbench.views.html import filled

_RESULTS: dict[str, Result] = {"pass": "passed", "blamed": "failure"}  # any other status is undecided: an error
_MOST_OTHERS = 200


def as_csv(fleet: Fleet) -> str:
    """A symptom that points to no host gets a line too, so that the table cannot read as a pass."""
    lines = [(UNKNOWN_HOST, "suspect", "", "", symptom.text) for symptom in fleet.other_symptoms[:1]]
    lines += [(host.host, host.status, host.since, host.last_run, host.reason) for host in fleet.hosts]
    return "".join(map(csv_line, [FLEET_COLUMNS, *lines]))


def as_jsonl(fleet: Fleet) -> str:
    verdict = fleet.assessment
    run = replace(Run.starting_now(COMMAND), versions={"ccbench": __version__})
    outcome = Outcome(exit_code=int(verdict.exit_code), text=verdict_sentence(fleet), complete=True)
    findings = [symptom.finding() for symptom in fleet.other_symptoms]
    if verdict.exit_code:  # with no rows to judge, `report` would otherwise find no fault in this file
        findings.append(Finding(topic=COMMAND, text=verdict.text, exit_code=outcome.exit_code))
    records: list[Record] = [run, *findings, *fleet.hosts, outcome]
    return "".join(jsonl_line(run.run_id, without_secrets(record)) for record in records)


def as_junit(fleet: Fleet) -> str:
    """A case for the fleet as a whole, and one for each host."""
    result = result_of(fleet.assessment.exit_code)
    said = "; ".join([verdict_sentence(fleet), *(symptom.text for symptom in fleet.other_symptoms[:_MOST_OTHERS])])
    hosts = (JunitCase(host.host, _RESULTS.get(host.status, "error"), host.reason, host.status) for host in fleet.hosts)
    return junit("ccbench fleet", [JunitCase("the fleet", result, said), *hosts])


def as_metrics(fleet: Fleet, file_name: str) -> str:
    from ccbench.results.gauges import Gauges  # imported late, since few commands write this file

    gauges = Gauges(file_name)
    gauges.set_verdict(fleet.assessment.word, VERDICT_LABELS)
    if fleet.latest_run_s is not None:
        # The present time would make a fleet that nobody tests look fresh.
        gauges.set("run_start_timestamp_seconds", fleet.latest_run_s)
    for topic, count in Counter(fault.topic for fault in fleet.assessment.faults).items():
        gauges.set("findings", count, topic=topic)
    for host in sorted(fleet.hosts, key=lambda host: host.host):
        gauges.set("host_status", 1, host=host.host, status=host.status)
        gauges.set("host_blamed", host.status == "blamed", host=host.host)
        if host.last_run:
            last_run_s = datetime.fromisoformat(host.last_run).timestamp()
            gauges.set("host_last_run_timestamp_seconds", last_run_s, host=host.host)
    return gauges.text()


def as_page(fleet: Fleet) -> str:
    return filled(
        "fleet.html",
        ["ccbench.fleet", "ccbench.report"],
        verdict=fleet.assessment,
        fleet=fleet,
        to_act_on=groups_to_act_on(fleet),
        most_others=_MOST_OTHERS,
        short_time=short_time,
        latest=clock_time(utc_time(fleet.latest_run_s)) if fleet.latest_run_s is not None else "",
    )
