"""Modelled acceptance runs, judged by the real judge, and a look at their page in a browser."""

import json
import re
import shutil
import subprocess
from dataclasses import replace
from html import unescape

import pytest

from ccbench.accept import suite as suites
from ccbench.accept.assess import assess_suite
from ccbench.benchmarks.links.assess import assess
from ccbench.core.errors import Finding, Topic
from ccbench.core.text import utc_time
from ccbench.results.records import Outcome, Row, Run
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import Criteria
from ccbench.verdict.checks import assess_checks
from tests.support.links_fabric import Fabric
from tests.support.stored_runs import cli, row, run, save

NOON_S = 1_768_478_400  # 2026-01-15 12:00 UTC
SUITE = """
name: hall B
checks:
  - name: every link
    links: {scaleout_bw: 280Gb/s}
  - name: all_reduce bandwidth
    size: 1G
    min_busbw: 2400Gb/s
"""
A4_WIDTH_PX = 703  # within the page's margins


class TimedFabric(Fabric):
    """Keeps its samples, each with a time."""

    def scan(self, passes=1, **settings):
        self.samples = []
        return super().scan(passes, **settings)

    def _sample(self, *arguments):
        at = utc_time(NOON_S + 2 * len(self.steps))
        self.samples.append(sample := replace(super()._sample(*arguments), started_at=at, worst_at=at))
        return sample


def accepted(folder, measured, hosts, suite=SUITE, started_s=NOON_S, **fields):
    """The records of an `accept` run. `measured` has those of each check, and `hosts` each rank's host."""
    (folder / "suite.yaml").write_text(suite)
    loaded = suites.load(folder / "suite.yaml")
    records = [
        replace(record, stage=name)
        for name, own in measured.items()
        for record in (*own, Finding(topic=Topic.FINISHED, text=f"{name} was measured to its end"))
    ]
    fields |= {"started": utc_time(started_s, "seconds"), "settings": {"suite": loaded.record}}
    first, *_ = run(hosts=hosts, command="accept", **fields)
    rows = [record for record in records if isinstance(record, Row) and record.KIND != "link_sample"]
    findings = [record for record in records if isinstance(record, Finding)]
    judgement = assess_suite(loaded, [StoredRun(run=first, rows=tuple(rows), findings=tuple(findings))])
    code = assess_checks(StoredRun(run=first), judgement.rows).exit_code
    outcome = Outcome(exit_code=code, text="", complete=True, rows=len(rows) + len(judgement.rows))
    return [first, *records, *judgement.rows, outcome]


def cluster(folder, fabric, busbw=350.0, passes=1, more=(), **options):
    """SUITE on a `TimedFabric`."""
    scan = fabric.scan(passes, scaleout_bw=35.0)
    hosts = [f"node{rank // fabric.per_host}" for rank in range(fabric.hosts * fabric.per_host)]
    links = [replace(link, nominal_GBps=450.0 if link.path == "scaleup" else 50.0) for link in scan.rows]
    stored = StoredRun(run=Run(run_id="", command="links"), rows=tuple(scan.rows))
    findings = assess(stored, scan.rows, Criteria(written={"scaleout_bw": "280Gb/s"})).findings  # in SUITE's unit
    measured = {
        "every link": [*(fabric.samples if passes > 1 else ()), *links, *findings, *more],
        "all_reduce bandwidth": [row(busbw, nranks=len(hosts), hosts=",".join(dict.fromkeys(hosts)))],
    }
    return accepted(folder, measured, hosts, **options)


def page_of(folder, *runs, name="page"):
    path = folder / f"{name}.html"
    said = cli("report", save(folder / f"{name}.jsonl", *runs), "--html", path)
    assert said.code == 0, said
    return path


def words(html):
    """What a reader sees of it."""
    return " ".join(unescape(re.sub(r"<style.*?</style>|<[^>]*>", " ", html, flags=re.DOTALL)).split())


def part(path, heading):
    """The page from a heading to the next; for "" its first screen."""
    first, *sections = path.read_text().split("<h2>")
    return next(section for section in sections if section.startswith(heading)) if heading else first


_LOOK = """<pre></pre><script>
const seen = {};
function look(frame) {
  const page = frame.contentDocument, all = name => [...page.querySelectorAll(name)];
  const box = element => element.getBoundingClientRect(), edge = page.documentElement.clientWidth;
  if (frame.name == 'print')
    for (const rule of page.styleSheets[0].cssRules) if (rule.media) rule.media.mediaText = 'all';
  all('details').forEach(details => details.open = true);
  const outside = (inner, outer) => inner.left < outer.left - 1 || inner.right > outer.right + 1;
  const cutOff = text => {
    const inner = box(text), outer = box(text.ownerSVGElement);
    return outside(inner, outer) || inner.top < outer.top - 1 || inner.bottom > outer.bottom + 1;
  };
  const spills = e => outside(box(e), {left: 0, right: edge}) || (e.clientWidth && e.scrollWidth > e.clientWidth + 1);
  seen[frame.name + ' ' + frame.title] = {
    overflowing: [...all('body *:not(svg *)').filter(e => box(e).width && spills(e)), ...all('svg text').filter(cutOff)]
      .slice(0, 5).map(e => e.outerHTML.slice(0, 200)),
    header_bottom: box(page.querySelector('header')).bottom,
    title: page.title,
    charts: all('figure > svg').map(chart => box(chart).height),
    active: all('script, img, link, iframe').length,
    fetched: frame.contentWindow.performance.getEntriesByType('resource').length,
    text: page.body.innerText.slice(0, 20000),
  };
  document.querySelector('pre').textContent = JSON.stringify(seen);
}
</script>"""


def chromium(folder, *arguments):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files"]
    argv = [browser, *flags, "--disable-background-networking", f"--user-data-dir={folder / 'profile'}", *arguments]
    return subprocess.run(argv, capture_output=True, text=True, timeout=300).stdout


def look(*paths):
    """Each page at 1200 px, and with its print rules at the width of A4; by such keys as `print NAME`."""
    frames = (
        f'<iframe src="{path.name}" name="{medium}" title="{path.stem}" width="{width}" height="800" scrolling="no" '
        'onload="look(this)"></iframe>'
        for path in paths
        for medium, width in (("screen", 1200), ("print", A4_WIDTH_PX))
    )
    (viewer := paths[0].with_name("look.html")).write_text(_LOOK + "".join(frames))
    dom = chromium(viewer.parent, "--dump-dom", viewer.as_uri())
    return json.loads(unescape(dom.partition("<pre>")[2].partition("</pre>")[0]))
