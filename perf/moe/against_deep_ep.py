"""Our time for DeepEP beside that of its own test, and our all_to_all path beside plain torch, on one GPU under MPS.

    NCCL_2_30=FOLDER python -m perf.moe.against_deep_ep CHECKOUT --nranks 2 4

CHECKOUT is DeepEP 1.2.1, built in place. Its test_intranode.py times calls that reuse a layout, back to back, with the
`bench` of its tests/utils.py. This script calls that `bench` in ccbench's own workers, after each of our cases, as the
test does for its line "NVL chunk default": with a buffer, tokens and routing of its own, and 24 SMs.

Exits 1 if a time is more than 5% from the test's, if plain torch wins a row, or if data is wrong.
"""

import argparse
import json
import os
import runpy
import sys
import tempfile
from pathlib import Path
from statistics import median

from tabulate import tabulate

from perf.moe.against_plain_torch import compare, measure
from tests.support import mps

TOKENS, HIDDEN, EXPERTS, TOP_K, SMS = 4096, 7168, 256, 8, 24
SHAPE = ["--hidden", HIDDEN, "--experts", EXPERTS, "--top-k", TOP_K, "--deep-ep-sms", SMS]
REPEATS = 3
MOST_APART = 0.05
LAUNCH_S = 30  # far more than one takes


def times_of_its_test(checkout, group, dtype, device="cuda"):
    """This rank's microseconds for each phase."""
    import deep_ep
    import torch

    its_tests = runpy.run_path(f"{checkout}/tests/utils.py")
    buffer = deep_ep.Buffer(group, int(2e9), 0, num_qps_per_rank=1, explicitly_destroy=True)
    deep_ep.Buffer.set_num_sms(SMS)
    dispatch_config, combine_config = buffer.get_dispatch_config(group.size()), buffer.get_combine_config(group.size())
    torch.manual_seed(group.rank())
    x = torch.full((TOKENS, HIDDEN), group.rank(), dtype=torch.bfloat16, device=device)
    topk_idx = (torch.randn(TOKENS, EXPERTS, device=device).abs() + 1).topk(TOP_K, sorted=False).indices
    per_rank, _, per_expert, is_token_in_rank, _ = buffer.get_dispatch_layout(topk_idx, EXPERTS)
    layout = {"num_tokens_per_rank": per_rank, "num_tokens_per_expert": per_expert}
    received, _, _, _, handle, _ = buffer.dispatch(
        x, is_token_in_rank=is_token_in_rank, config=dispatch_config, **layout
    )
    if dtype == "f8e4m3":
        values, scales = its_tests["per_token_cast_to_fp8"](x)
        x = values, scales.T.contiguous().T
    calls = {
        "dispatch": lambda: buffer.dispatch(x, handle=handle, config=dispatch_config),
        "combine": lambda: buffer.combine(received, handle, config=combine_config),
    }
    times_us = {
        phase: median(1e6 * float(its_tests["bench"](call)[0]) for _ in range(REPEATS)) for phase, call in calls.items()
    }
    buffer.destroy()
    return times_us


def moe_with_its_test(arguments):
    """`ccbench moe`, whose rank 0 also leaves the test's times in a folder."""
    from ccbench.cli.main import main
    from ccbench.measure.engine import Engine

    measure_in_turns = Engine.measure_in_turns

    def then_its_test(engine, tasks, verified):
        row_states, workload = measure_in_turns(engine, tasks, verified), tasks[0].workload
        dtype, group = workload._case.dtype, workload._group
        times_us = times_of_its_test(os.environ["DEEP_EP_CHECKOUT"], group, dtype)
        if group.rank() == 0:  # whose times the test prints
            Path(os.environ["DEEP_EP_TIMES"], dtype).write_text(json.dumps(times_us))
        return row_states

    Engine.measure_in_turns = then_its_test
    sys.argv = ["ccbench", *arguments]
    main()


def beside_its_test(ranks, env):
    """Prints a line for each dtype and phase. Returns whether all are close."""
    arguments = ["--impl", "deep_ep", "--cached-layout", "--tokens", TOKENS, "-d", "fp8,bf16", *SHAPE, *ranks]
    lines, is_close = [], True
    with tempfile.TemporaryDirectory() as folder:
        for row in measure(arguments, env | {"DEEP_EP_TIMES": folder}, "perf.moe.against_deep_ep"):
            test_us = json.loads(Path(folder, row["dtype"]).read_text())[row["phase"]]
            ratio = float(row["time_us"]) / test_us
            is_close &= abs(ratio - 1) <= MOST_APART
            shown = [row[name] for name in ("nranks", "dtype", "phase", "wrong", "p99_us", "time_us")]
            lines.append([*shown, test_us, ratio])
    headings = ["ranks", "dtype", "phase", "wrong", "our p99 (us)", "ours (us)", "its test (us)", "ratio"]
    print(tabulate(lines, headings, floatfmt=[*[".1f"] * 7, ".3f"]), flush=True)
    return is_close


def beside_plain_torch(ranks, env):
    """DeepEP runs here too, with its layout made in every call."""
    arguments = ["--tokens", f"128,{TOKENS}", "-n", 15, "-w", 2, *SHAPE, *ranks]
    return compare(arguments, ["deep_ep"], env)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=lambda text: Path(text).absolute())
    parser.add_argument("--nranks", nargs="+", default=["2", "4"])
    args = parser.parse_args()
    paths = os.pathsep.join(filter(None, [str(args.checkout), os.environ.get("PYTHONPATH")]))
    is_met = True
    with mps.own_daemon() as variables:
        env = os.environ | variables | mps.with_p2p() | {"PYTHONPATH": paths, "DEEP_EP_CHECKOUT": str(args.checkout)}
        for comparison in (beside_its_test, beside_plain_torch):
            for nranks in args.nranks:
                try:
                    is_met &= comparison(["--nranks", nranks, "--share-device", "--deadline", LAUNCH_S], env)
                except SystemExit as failure:  # the other launches may still work
                    print(failure, flush=True)
                    is_met = False
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(moe_with_its_test(sys.argv[1:]) if sys.argv[1:2] == ["moe"] else main())
