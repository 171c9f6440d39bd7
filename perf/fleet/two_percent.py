"""Of 1,000 hosts with 2% bad: who is named after one pass of four-host runs and three rounds of `--next 4`?

python -m perf.fleet.two_percent [SEEDS]
"""

import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.support.scorecard.fleet import two_percent_bad


def counts(seed):
    fleet = two_percent_bad(seed)
    found, guilty = fleet.verdict(), {fleet.site.name(host) for fault in fleet.faults for host in fault.hosts}
    blamed = set(found.with_status("blamed"))
    if blamed != guilty:
        print(f"seed {seed}: missed {sorted(guilty - blamed)}, innocent {sorted(blamed - guilty)}", flush=True)
    return Counter(
        fleets=1,
        exactly_right=blamed == guilty,
        bad=len(guilty),
        named=len(blamed & guilty),
        innocent_blamed=len(blamed - guilty),
        bad_passed=len(guilty.intersection(found.with_status("pass"))),
        good_left_suspect=len(set(found.with_status("suspect")) - guilty),
        further_runs=len(fleet.runs) - 250,
    )


if __name__ == "__main__":
    total = Counter()
    with ProcessPoolExecutor() as pool:
        for own in pool.map(counts, range(int(sys.argv[1]) if sys.argv[1:] else 300)):
            total.update(own)
    print(dict(total))
