"""The package as a user gets it: built, installed outside the checkout, and run there. It needs no network."""

import os
import re
import shutil
import site
import subprocess
import sys
import tarfile
import venv
import zipfile
from collections import Counter
from pathlib import Path

import pytest

from ccbench import __version__
from ccbench.cli.commands import commands
from tests.support import stored_runs
from tests.support.harness import ROOT
from tests.support.manual import pages
from tests.support.metrics import samples
from tests.support.sweeps import QUICK, assert_checked

PACKAGE = {
    path.relative_to(ROOT).as_posix()
    for path in (ROOT / "ccbench").rglob("*")
    if path.is_file() and "__pycache__" not in path.parts
}
OUTSIDE = {"PYTHONPATH": ""}
MEASURING = {
    "run": "all_reduce --size 1K -n 2 -w 0",
    "links": "--size 64K -n 1 --scaleup-bw 1B/s --tolerance 99.99",
    "fabric": "--ranks-per-node 1 --size 64K --round-time 0.05 --tolerance 99.99",
    "doctor": "",
    "preflight": "--budget 30s",
    "overlap": "--shape 48x32x16 --chunks 2 -n 2 -w 0",
    "moe": "--tokens 8 --hidden 64 -n 2 -w 0",
    "replay": "job.yaml --samples 1",
    "tune": "--size 64 --vary NCCL_ALGO=Tree --budget 60",
    "verify": "all_reduce -d float --cases 20 --max-size 64K",
    "accept": "smoke",
    "all_reduce_perf": "-b 1K -e 1K -n 2 --backend gloo",
    "hccl_demo": "--test all_reduce --size 1K --loop 2 --backend gloo",
}
OFFLINE = {
    "probe": "--list",  # its measurements need a GPU
    "info": "",
    "shims": "bin",
    "report": "all.jsonl --html report.html",
    "fleet": "history.jsonl --html fleet.html",
    "compare": "history.jsonl --html compare.html",
}
# Asks as readline does: through the function that the installed script has registered.
COMPLETE = """
source ~/.bashrc
read -ra COMP_WORDS <<< "$1"
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
$(complete -p ccbench | grep -o '_ccbench[a-z_]*') ccbench
echo "${COMPREPLY[@]}"
"""


def run(*argv, **options):
    done = subprocess.run([str(word) for word in argv], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(home, source):
    """Into a new environment that borrows this one's dependencies but, reading none of its .pth files, not ccbench."""
    venv.create(home, symlinks=True)
    (own,) = home.glob("lib/python*.*/site-packages")
    borrowed = [path for path in sys.path if Path(path).name in ("site-packages", "dist-packages")]
    (own / "borrowed.pth").write_text("\n".join(borrowed or site.getsitepackages()))
    python, outside = home / "bin/python", {"cwd": home, "env": os.environ | OUTSIDE}
    run(python, "-m", "pip", "install", "--no-index", "--no-build-isolation", "-I", "--no-deps", source, **outside)
    assert run(python, "-c", "import ccbench; print(ccbench.__file__)", **outside).startswith(str(own))
    (home / "bin/torchrun").write_text(f'#!/bin/sh\nexec {python} -m torch.distributed.run "$@"\n')
    (home / "bin/torchrun").chmod(0o755)
    return home / "bin/ccbench"


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The wheel is built from the sdist, so it holds nothing that the sdist lacks."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return folder


@pytest.fixture(scope="module")
def from_wheel(dist, tmp_path_factory):
    return install(tmp_path_factory.mktemp("wheel"), dist / f"ccbench-{__version__}-py3-none-any.whl")


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    """From a commit of the working tree, which holds what .gitignore lets through."""
    source = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "ccbench", source / "ccbench")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-m", "Test"]):
        run(*git, *step)
    return install(tmp_path_factory.mktemp("git"), f"git+{source.as_uri()}")


@pytest.mark.slow
def test_the_wheel_and_the_sdist_hold_kernels_templates_and_suites(dist):
    assert {".css", ".cu", ".cuh", ".html", ".yaml", ".typed"} <= {Path(name).suffix for name in PACKAGE}
    with zipfile.ZipFile(next(dist.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == PACKAGE
    with tarfile.open(next(dist.glob("*.tar.gz"))) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    assert names >= {*PACKAGE, "Makefile", "configs/run/quick.yaml", "docker/Dockerfile", "deploy/slurm/prolog.sh"}


@pytest.mark.parametrize("source", ["from_wheel", "from_git"])
def test_installed_it_runs_its_main_job(request, command, source):
    program = request.getfixturevalue(source)
    assert command([program, "--version"], env=OUTSIDE).out == f"ccbench {__version__}\n"
    assert_checked(command([program, "--size", "1K", *QUICK], env=OUTSIDE), 2, ["all_reduce"])


@pytest.mark.slow
@pytest.mark.parametrize("source", ["from_wheel", pytest.param("from_git", marks=pytest.mark.lab)])
def test_installed_it_runs_the_readmes_commands(request, tmp_path, source):
    programs = request.getfixturevalue(source).parent
    for block in pages.readme_commands():
        result = pages.run(block, tmp_path, installed=programs)
        assert not list(pages.problems(block, result)), result
    assert "PASS" in (tmp_path / "accept.html").read_text()


@pytest.mark.lab
@pytest.mark.parametrize("source", ["from_wheel", "from_git"])
def test_installed_it_has_all_its_data_and_runs_every_command(request, command, tmp_path, source):
    assert MEASURING.keys() | OFFLINE.keys() >= set(commands())
    program = request.getfixturevalue(source)
    (packages,) = program.parents[1].glob("lib/python*.*/site-packages")
    assert [name for name in PACKAGE if not (packages / name).is_file()] == []
    (tmp_path / "job.yaml").write_text("nranks: 2\nstep: [{test: all_reduce, size: 4K}]\n")
    for name, arguments in MEASURING.items():
        files = ["--jsonl", "all.jsonl", "--html", f"{name}.html", "--prometheus", f"{name}.prom"]
        result = command([program, name, *arguments.split(), "--nranks", 2, *files], env=OUTSIDE, timeout=600)
        assert result.code in (0, 5), result  # on a busy machine, times may not decide
        assert (
            samples(tmp_path / f"{name}.prom", "ccbench_rows") and "<table" in (tmp_path / f"{name}.html").read_text()
        )
    stored_runs.save(
        tmp_path / "history.jsonl",
        *(stored_runs.run(*stored_runs.nodes(400, 400, 400), hosts="a" * 8 + "b" * 8 + "c" * 8) for _ in range(2)),
    )
    for name, arguments in OFFLINE.items():
        result = command([program, name, *arguments.split()], env=OUTSIDE)
        assert result.code == 0 and result.out, result
    assert all("<table" in (tmp_path / page).read_text() for page in ("report.html", "compare.html"))
    assert command(["bin/all_gather_perf", "-b", "1K", "-e", "1K", "--backend", "gloo"], env=OUTSIDE).code == 0


@pytest.mark.slow
def test_bash_completes_commands_and_flags(from_wheel, tmp_path):
    env = {"HOME": str(tmp_path), "PATH": f"{from_wheel.parent}:{os.environ['PATH']}"}
    # The shell is found among the command's parents, so it must not replace itself with the command.
    run("bash", "-c", "ccbench --install-completion; exit $?", env=env, cwd=tmp_path)
    for typed, offered in {
        "ccbench ac": "accept",
        "ccbench --vers": "--version",
        "ccbench accept smoke --ju": "--junit",
        "ccbench run --min-s": "--min-size",
        "ccbench --dt": "--dtype",
        "ccbench all_reduce -n 5 --dt": "--dtype",
    }.items():
        assert run("bash", "-c", COMPLETE, "bash", typed, env=env, cwd=tmp_path).split() == [offered], typed


def test_no_two_classes_share_a_name():
    sources = (path.read_text() for path in (ROOT / "ccbench").rglob("*.py"))
    names = Counter(name for source in sources for name in re.findall(r"(?m)^class _?(\w+)", source))
    assert [name for name, count in names.items() if count > 1] == []


def test_only_the_judge_makes_a_symptom():
    sources = {str(path.relative_to(ROOT / "ccbench")): path.read_text() for path in (ROOT / "ccbench").rglob("*.py")}
    makers = {
        name for name, source in sources.items() if re.search(r"\b(Symptom|Assessment)(\.of|\.saying)?\(", source)
    }
    parts = {  # pure functions that an `assess` has been split into
        "accept/platform.py",
        "accept/require.py",
        "benchmarks/fabric/switches.py",
        "benchmarks/links/assess_quick.py",
        "benchmarks/links/losses.py",
        "benchmarks/preflight/judged_steps.py",
        "benchmarks/sweep/scale.py",
    }
    assert {name for name in makers if not name.startswith("verdict/") and not name.endswith("/assess.py")} == parts
