"""all_reduce on two CPU ranks: the mpi backend beside the OSU benchmarks, and gloo beside PARAM.

    python perf/cpu_sweep.py --osu PATH/osu_allreduce --param PATH/param_bench/train/comms/pt/comms.py

Both reference tools run a barrier before each operation and give a mean, so ours runs with both
values of `--measure`.
"""

import argparse
import sys
from pathlib import Path

from interleave import CCBENCH, Rival, host_memory, interleave, read_columns, read_csv, show

MPIRUN = ["mpirun", "--allow-run-as-root", "-np", "2"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]


def read_param(printed):
    rows = (line.split() for line in printed.splitlines() if "COMMS-RES-" in line)
    return {int(row[1]): float(row[3]) for row in rows}


def ours(launcher, backend, factor):
    sweep = [*launcher, "--backend", backend, "-b", 8, "-e", "16M", "-f", factor, "--csv", "-"]
    return [Rival(f"{backend} {measure}", [*sweep, "--measure", measure], read_csv) for measure in ("latency", "bw")]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--osu", help="the path of your osu_allreduce")
    parser.add_argument("--param", type=Path, help="the path of comms.py, in a checkout named param_bench")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--factor", type=int, default=2, help="of our sizes and PARAM's; OSU always doubles")
    args = parser.parse_args()
    contests = []
    if args.osu:
        osu = Rival("OSU", [*MPIRUN, args.osu, "-m", f"8:{2**24}"], read_columns(0, 1))
        contests.append([osu, *ours([*MPIRUN, *CCBENCH], "mpi", args.factor)])
    if args.param:
        flags = (
            f"--b 8 --e 16M --f {args.factor} --collective all_reduce --backend gloo --device cpu --z 1 --c 1 --n 50"
        )
        env = {"PYTHONPATH": str(args.param.absolute().parents[4])}
        param = Rival("PARAM", [*TORCHRUN, "--", args.param, *flags.split()], read_param, env)
        contests.append([param, *ours([*TORCHRUN, "-m", "ccbench"], "gloo", args.factor)])
    for rivals in contests:
        interleave(rivals, args.runs)
        for rival in rivals:
            rival.run(host_memory)
        show(*rivals)


if __name__ == "__main__":
    main()
