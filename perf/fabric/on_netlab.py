"""How often `ccbench fabric` is right on network namespaces with shaped uplinks. Needs root; run it from the checkout.

python -m perf.fabric.on_netlab [--runs 10] [--at-once 1] [CASE...]
"""

import argparse
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.fabric_lab import CASES


def once(name):
    with tempfile.TemporaryDirectory() as folder:
        result = CASES[name].run(Path(folder))
        mistakes = CASES[name].mistakes(result)
        ratios = [f"{row['ratio']:.2f}" for row in result.records("fabric") if row["test"].startswith("uplink")]
        waited = f"(CPU wait {result.records('fabric')[0]['cpu_wait_pct']:.0f}%)"
        print(name, waited, *ratios, *(mistakes or ["right"]), f"\n{result}" if mistakes else "", flush=True)
        return not mistakes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--at-once", type=int, default=1)
    options = parser.parse_args()
    names = options.cases * options.runs
    with ThreadPoolExecutor(options.at_once) as pool:
        right = Counter(name for name, is_right in zip(names, pool.map(once, names), strict=True) if is_right)
    for name in options.cases:
        print(f"{name}: {right[name]} of {options.runs}")


if __name__ == "__main__":
    main()
