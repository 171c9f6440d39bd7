"""How often torch is imported, counted by a hook in every process of a launch."""

import pytest

from tests.support.harness import FILES

_HOOK = """
import os, sys
def note(event, arguments):
    if event == "exec" and getattr(arguments[0], "co_filename", "").endswith("/torch/__init__.py"):
        with open("imports", "a") as file:
            print(os.getpid(), file=file)
sys.addaudithook(note)
"""


@pytest.fixture
def imports(tmp_path, ccbench, monkeypatch):
    (tmp_path / "hook").mkdir()
    (tmp_path / "hook/sitecustomize.py").write_text(_HOOK)
    (tmp_path / "imports").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "hook"), prepend=":")

    def count(*arguments, code=0):
        result = ccbench(*arguments, *FILES)
        assert result.code == code and result.rows, result
        return len((tmp_path / "imports").read_text().split())

    return count


@pytest.mark.parametrize(
    ("line", "code"),
    [("all --size 4K -n 2", 0), ("links --size 64K -n 2 --tolerance 99.9", 5), ("all_reduce_perf -b 1K -e 1K", 0)],
)
def test_mpi_needs_no_torch(imports, line, code):
    """A scan of one pair has nothing to compare it with."""
    assert imports(*line.split(), "--backend", "mpi", "--nranks", 2, code=code) == 0


def test_four_local_ranks_and_two_stages_share_one_import(imports, tmp_path):
    checks = (f"  - {{name: {name}, size: 64, iters: 2, env: {{NCCL_ALGO: {name}}}}}\n" for name in ("Ring", "Tree"))
    (tmp_path / "suite.yaml").write_text("checks:\n" + "".join(checks))
    assert imports("accept", "suite.yaml", "--backend", "gloo", "--nranks", 4) == 1
