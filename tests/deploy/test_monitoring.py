"""deploy/monitoring against promtool, and against a real Prometheus and node-exporter on the loopback address."""

import contextlib
import json
import re
import shutil
import subprocess
import time
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml

from ccbench.core.errors import Finding
from ccbench.results.records import CheckRow
from tests.support.harness import ROOT, free_port
from tests.support.stored_runs import cli, row, run, save

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus' promtool")]
RULES = ROOT / "deploy/monitoring/alerts.yaml"
DASHBOARD = json.loads((ROOT / "deploy/monitoring/dashboard.json").read_text())
QUERIES = [target["expr"].replace("$file", ".*") for panel in DASHBOARD["panels"] for target in panel["targets"]]
SUITE = """
checks:
  - {name: all_reduce, test: all_reduce, size: 1M, iters: 3, warmup: 1, min_busbw: 0.001}
  - {name: network, links: {size: 2M, scaleout_bw: 60Mb/s}}
"""


def promtool(*arguments, text=""):
    done = subprocess.run(["promtool", *map(str, arguments)], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_promtool_accepts_the_metrics_and_the_rules(tmp_path):
    check = CheckRow(check='a "b"\n\\', status="slow", margin_pct=-3.0, hosts="b")
    runs = save(tmp_path / "runs.jsonl", run(row(), check, Finding(topic="slow_host", text="", exit_code=1)))
    assert cli("report", runs, "--prometheus", tmp_path / "night.prom").code == 0
    promtool("check", "metrics", text=(tmp_path / "night.prom").read_text())
    promtool("check", "rules", "--lint-fatal", RULES)


def test_each_alert_fires_on_its_own_fault_and_none_on_a_healthy_cluster(tmp_path):
    """Each case is 30 hours, in steps of five minutes."""

    def night(verdict="pass", began_h=29, blamed=0, busbw="400x360"):
        series = {
            f'ccbench_verdict{{file="f",verdict="{verdict}"}}': "1x360",
            'ccbench_run_start_timestamp_seconds{file="f"}': f"{began_h * 3600}x360",
            'ccbench_host_blamed{file="f",host="a"}': f"{blamed}x360",
            'ccbench_bus_bandwidth_bytes_per_second{file="f",point="1G",statistic="median"}': busbw,
            'ccbench_bus_bandwidth_bytes_per_second{file="f",point="8",statistic="median"}': "2x300 1x60",
        }
        return [{"series": name, "values": values} for name, values in series.items()]

    cases = [
        (None, night()),
        (None, night("running")),
        (None, night(busbw="400x300 380x60")),
        ("CcbenchHostBlamed", night(blamed=1)),
        ("CcbenchWrongData", night("wrong_data")),
        ("CcbenchFailed", night("fail")),
        ("CcbenchNoVerdict", night("inconclusive")),
        ("CcbenchNoVerdict", night("incomplete")),
        ("CcbenchNeverEnded", night("running", began_h=27)),
        ("CcbenchStale", night(began_h=3)),
        ("CcbenchAbsent", []),
        ("CcbenchBandwidthDropped", night(busbw="400x300 340x60")),
    ]
    rules = yaml.safe_load(RULES.read_text())["groups"][0]["rules"]
    assert {rule.get("alert") for rule in rules} == {alert for alert, _ in cases}
    tests = []
    for alert, series in cases:
        firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
        query = {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": "30h",
            "exp_samples": firing,
        }
        tests.append({"interval": "5m", "input_series": series, "promql_expr_test": [query]})
    plan = {"rule_files": [str(RULES)], "evaluation_interval": "30m", "tests": tests}
    (tmp_path / "cases.yaml").write_text(yaml.safe_dump(plan))
    promtool("test", "rules", tmp_path / "cases.yaml")


@pytest.fixture
def query(tmp_path_factory, tmp_path):
    """query(PromQL), of a Prometheus with our rules that scrapes the test's folder through node-exporter."""
    prometheus, node_exporter = shutil.which("prometheus"), shutil.which("prometheus-node-exporter")
    if not (prometheus and node_exporter):
        pytest.skip("needs prometheus and prometheus-node-exporter")
    home, server, exporter = tmp_path_factory.mktemp("prometheus"), *(f"127.0.0.1:{free_port()}" for _ in range(2))
    config = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "node", "static_configs": [{"targets": [exporter]}]}],
    }
    (home / "prometheus.yml").write_text(yaml.safe_dump(config))
    textfile = ["--collector.disable-defaults", "--collector.textfile", f"--collector.textfile.directory={tmp_path}"]

    def query(expression):
        address = f"http://{server}/api/v1/query?{urlencode({'query': expression})}"
        with build_opener(ProxyHandler({})).open(address, timeout=30) as answer:
            return json.load(answer)["data"]["result"]

    with contextlib.ExitStack() as cleanup:
        for argv in (
            [prometheus, f"--web.listen-address={server}", "--config.file=prometheus.yml", "--storage.tsdb.path=data"],
            [node_exporter, f"--web.listen-address={exporter}", *textfile],
        ):
            cleanup.callback(cleanup.enter_context(subprocess.Popen(argv, cwd=home)).terminate)
        yield query


def once(query, expression):
    """Its answer, as soon as there is one."""
    deadline = time.monotonic() + 90
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):  # the server is starting
            if found := query(expression):
                return found
        time.sleep(0.5)
    raise AssertionError(f"no data for {expression}")


@pytest.mark.lab
def test_a_real_prometheus_has_data_for_the_dashboard_and_alerts_on_a_slow_host(netlab, query, tmp_path):
    (tmp_path / "suite.yaml").write_text(SUITE)

    def night(verdict, *faults):
        accept = ["accept", "suite.yaml", "--prometheus", "night.prom"]
        result = netlab(["--hosts", 4, "--rate", 100, *faults], accept, timeout=330)
        assert result.code == {"pass": 0, "fail": 1}[verdict], result
        promtool("check", "metrics", text=(tmp_path / "night.prom").read_text())
        once(query, f'ccbench_verdict{{verdict="{verdict}"}} == 1 and on () node_textfile_scrape_error == 0')
        assert [expression for expression in QUERIES if not query(expression)] == []

    night("pass")
    (variable,) = (each["query"] for each in DASHBOARD["templating"]["list"] if each["type"] == "query")
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable).groups()
    assert {series["metric"][label] for series in query(metric)} == {"night"}
    once(query, "ccbench:peak_bus_bandwidth_bytes_per_second")  # so the rules have seen this run
    assert query('ALERTS{alertstate="firing"}') == []

    night("fail", "--slow", "2=25")
    blamed = once(query, 'ALERTS{alertname="CcbenchHostBlamed",alertstate="firing"}')
    assert [series["metric"]["host"] for series in blamed] == ["node2"]
    once(query, 'ALERTS{alertname="CcbenchFailed",alertstate="firing"}')
    (link,) = query('ccbench_bandwidth_bytes_per_second{host="node2",statistic="median"}')
    assert float(link["value"][1]) == pytest.approx(25e6 / 8, rel=0.15)
