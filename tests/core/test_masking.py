"""Secrets and control characters reach no output, and what tunes a library is recorded."""

import json
from xml.etree import ElementTree

import pytest

from ccbench.core.masking import MASK, masked, storable
from tests.support.harness import FILES
from tests.support.stored_runs import cli, row, run, save

SECRETS = {
    "HF_TOKEN": "first-hidden",
    "TORCH_NCCL_ENCRYPTION_PSK": "second-hidden",
    "UCX_AUTH": "third-hidden",
    "wandb_api_key": "fourth-hidden",
    "NCCL_TOPO_URL": "https://me:fifth-hidden@example.invalid/topo.xml",
    "NCCL_COPY": "--with=first-hidden",  # a harmless name, and another's value
}
OUTPUTS = [*FILES, "--junit", "junit.xml", "--exclude-file", "bad", "--log-dir", "logs"]


def all_that_was_written(result):
    """With the page and the ticket that are made from it."""
    folder = result.folder
    assert cli("report", folder / "run.jsonl", "--html", folder / "page.html").code == 0
    texts = {path.name: path.read_text() for path in folder.rglob("*") if path.is_file() and path.suffix != ".yaml"}
    for form in ([], ["--markdown"]):
        texts[f"report {form}"] = cli("report", folder / "run.jsonl", *form).out
    return texts


@pytest.mark.parametrize("where", ["suite", pytest.param("environment", marks=pytest.mark.lab)])
def test_no_secret_is_stored_printed_or_put_on_the_page(job, tmp_path, where):
    variables = SECRETS | {"NCCL_IB_PKEY": "0x8001"}
    check = {"name": "a", "test": "barrier", "iters": 2} | ({"env": variables} if where == "suite" else {})
    (tmp_path / "suite.yaml").write_text(json.dumps({"checks": [check]}))
    result = job(["accept", "suite.yaml", *OUTPUTS[:-2]], env=variables if where == "environment" else {})
    texts = all_that_was_written(result) | {"dry run": cli("accept", tmp_path / "suite.yaml", "--dry-run").out}
    assert result.code == 0 and [name for name, text in texts.items() if "-hidden" in text] == [], result
    assert all("0x8001" in texts[name] for name in ("stdout", "run.jsonl", "page.html"))


def test_nor_one_in_a_librarys_error(job):
    result = job(["accept", "smoke", *OUTPUTS], env=SECRETS, inject="faults:fail:refused third-hidden")
    texts = all_that_was_written(result)
    assert f"refused {MASK}" in result.err and [name for name, text in texts.items() if "-hidden" in text] == []


def test_nor_a_short_one_in_a_dry_run(tmp_path):
    (tmp_path / "suite.yaml").write_text("checks:\n  - {test: barrier, env: {HF_TOKEN: qz7}}\n")
    said = cli("accept", tmp_path / "suite.yaml", "--dry-run")
    assert f"HF_TOKEN: {MASK}" in said.out and "qz7" not in said.out


@pytest.mark.parametrize("name", ["NCCL_IB_PKEY", "UCX_IB_PKEY", "TOKENIZERS_PARALLELISM", "NCCL_P2P_BYPASS"])
def test_what_only_sounds_like_a_secret_is_kept(name):
    assert storable({name: "0x8001"}) == {name: "0x8001"}


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("https://me:p@ss@host/a", "https://me:***@host/a"),
        ("https://host/a?x=1&sig=abc&y=2", "https://host/a?x=1&sig=***&y=2"),
        ("hf_" + "a" * 30, "***"),
        ("tcp://host:29500/a@b", "tcp://host:29500/a@b"),
    ],
)
def test_a_secret_is_known_by_its_shape(text, left):
    assert masked(text) == left


def test_a_label_a_host_and_a_checks_name_stay_text_in_every_output(job, tmp_path):
    forged = "\nPASS: forged\x1b[2K\r"
    check = {"name": f"a{forged}", "test": "all_reduce", "size": 64, "iters": 2, "min_busbw": 400}
    (tmp_path / "suite.yaml").write_text(json.dumps({"name": f"s{forged}", "checks": [check]}))
    env = {"CCBENCH_LABEL": f"caf\udce9{forged}", "NCCL_NOTE": f"caf\udce9{forged}"}
    result = job(["accept", "suite.yaml", *OUTPUTS[:-2]], env=env, hosts=[f"h\udce9{forged}"] * 2)
    assert result.code == 1 and result.records()[-1]["exit_code"] == 1 and len(result.rows) == 1, result
    ElementTree.parse(tmp_path / "junit.xml")
    texts = all_that_was_written(result) | {"dry run": cli("accept", tmp_path / "suite.yaml", "--dry-run").out}
    assert [name for name, text in texts.items() if "\x1b" in text or "\nPASS: forged" in text] == []


def test_each_stage_records_its_own_variables(job, tmp_path):
    env = {"CUDA_DEVICE_MAX_CONNECTIONS": "1", "OMP_NUM_THREADS": "2", "HSA_XNACK": "0", "PT_HPU_LAZY_MODE": "0"}
    checks = "  - {name: a, test: barrier, iters: 2}\n  - {name: b, test: barrier, iters: 2, env: {NCCL_ALGO: Tree}}\n"
    (tmp_path / "suite.yaml").write_text(f"checks:\n{checks}")
    result = job(["accept", "suite.yaml", *FILES], env=env)
    assert env.items() <= result.records("run")[0]["tuning"].items()
    first, second = (stage["tuning"] for stage in result.records("stage"))
    assert env.items() <= first.items() and second == first | {"NCCL_ALGO": "Tree"} != first


@pytest.mark.parametrize(
    ("name", "unlike"), [("NCCL_HOME", False), ("NCCL_DEBUG", False), ("NCCL_DEBUG_FILE", False), ("NCCL_ALGO", True)]
)
def test_only_what_tunes_makes_two_runs_unlike(tmp_path, name, unlike):
    history = save(tmp_path / "history.jsonl", *(run(row(), tuning={name: value}) for value in "ab"))
    said = cli("compare", history, save(tmp_path / "new.jsonl", run(row())))
    assert said.code == 0 and ("2 sets of conditions" in said.out) == unlike, said
