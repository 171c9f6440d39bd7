"""Logs of nccl-tests, as lines, in the layout that its source prints."""

SIZES = (1024, 2**20, 2**30)

FOOTER = ["# Out of bounds values : 0 OK", "# Avg bus bandwidth    : 12.3 ", "#"]


def time_us(size):
    return 20 + size / 1e5


def figures(size, factor, wrong="0", slower=1.0):
    time = time_us(size) * slower
    return f"  {time:7.2f}  {size / time / 1e3:6.2f}  {size / time / 1e3 * factor:6.2f}  {wrong:>5}"


def preamble(n=8):
    ranks = (
        f"#  Rank {r:2} Group  0 Pid {100 + r:6} on node{r // 4} device {r % 4:2} [0000:1{r % 4}:00] NVIDIA H100"
        for r in range(n)
    )
    settings = (
        "# nThread 1 nGpus 1 minBytes 8 maxBytes 8 step: 2(factor) warmup iters: 5 iters: 20 agg iters: 1 graph: 0"
    )
    return [settings, "#", "# Using devices", *ranks]


def table(n=8, factor=None, shares=1, op="sum", root=-1, wrong=("0", "0"), slower=1.0):
    factor = 2 * (n - 1) / n if factor is None else factor
    rows = (
        f"{size:12}  {size // 4 // shares:12}     float  {op:>6}  {root:6}"
        + "".join(figures(size, factor, cell, slower) for cell in wrong)
        for size in SIZES
    )
    return [
        "#                  out-of-place                       in-place",
        "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong",
        "#   (B)  (elements)   (us)  (GB/s)  (GB/s)   (us)  (GB/s)  (GB/s)",
        *rows,
    ]


def log(n=8, **options):
    return [*preamble(n), *table(n, **options), *FOOTER]


def pair_log(folder, one, other, busbw=20.0, wrong="0", keep=None):
    """The file of a run of two ranks at 1G. Without a busBW it hung before its row."""
    lines = [line.replace("node0", other if " 1 Group" in line else one) for line in preamble(2)] + table(2)[:3]
    if busbw:
        cells = f"  {2**30 / busbw / 1e3:9.1f}  {busbw:6.2f}  {busbw:6.2f}  {wrong:>5}"
        lines += [f"{2**30:12}  {2**28:12}     float     sum      -1{cells}{cells}", *FOOTER]
    (path := folder / f"{one}-{other}.log").write_text(
        "\n".join(["# Collective test starting: all_reduce_perf", *lines][:keep]) + "\n"
    )
    return path


def group_log(path, hosts, speed=1.0, sizes=SIZES, per_host=2, wrong="0", model="NVIDIA H100", has_footer=True):
    """The file of an all_reduce on these hosts. `speed` is its share of the usual, or gives that for a size."""
    n = per_host * len(hosts)
    ranks = (
        f"#  Rank {r:2} Group  0 Pid {100 + r:6} on {hosts[r // per_host]} device {r % per_host:2} "
        f"[0000:1{r % per_host}:00] {model}"
        for r in range(n)
    )
    rows = (
        f"{size:12}  {size // 4:12}     float     sum      -1"
        + 2 * figures(size, 2 * (n - 1) / n, wrong, 1 / (speed(size) if callable(speed) else speed))
        for size in sizes
    )
    lines = ["# Collective test starting: all_reduce_perf", *preamble(0), *ranks, *table(n)[:3], *rows]
    path.write_text("\n".join([*lines, *(FOOTER if has_footer else ())]) + "\n")
    return path
