"""No line of a real run is wider than the terminal, whether it passes, fails or breaks."""

import pytest

HOSTS = ["gpu-rack12-node0041.cluster.example", "gpu-rack12-node0042.cluster.example"]
RUNS = {
    "a sweep": (["all_reduce", "--size", "8,1M", "--placement", "both", "--iters", "3"], 0),
    "a soak": (["all_reduce", "--size", "1K", "--duration", "1s", "--split", "rail"], 0),
    "a failing scan": (["links", "--size", "64K", "--scaleout-bw", "4000Gb/s"], 1),
    "a refusal": (["all_reduce", "--dtype", "quadruple"], 2),
    "a run that breaks": (["all_reduce", "--duration", "60s", "--size", "1K", "--deadline", "2s"], 3),
}


@pytest.mark.parametrize("width", [80, 120])
@pytest.mark.parametrize("name", RUNS)
def test_no_line_wraps(job, name, width):
    arguments, code = RUNS[name]
    result = job(arguments, hosts=HOSTS, env={"COLUMNS": width})
    assert result.code == code, result
    assert [line for line in (result.out + result.err).splitlines() if len(line) > width] == []
