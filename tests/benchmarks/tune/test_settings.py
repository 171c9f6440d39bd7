import pytest

from ccbench.benchmarks.tune import BENCHMARK
from ccbench.benchmarks.tune.outputs import export_lines
from ccbench.core.errors import UsageError
from ccbench.settings import yamlfile
from ccbench.settings.resolve import file_layer, flag_layer, resolve


def planned(**flags):
    return BENCHMARK.plan(resolve(BENCHMARK.groups, [flag_layer(flags)]))


def test_several_axes_combine_and_the_current_settings_are_no_variant(monkeypatch):
    monkeypatch.setenv("NCCL_PROTO", "LL")
    variants = planned(vary='NCCL_PROTO=[ll, "LL,Simple", ""]\nRegister=none,local').listed_variants
    assert len(variants) == 5 and str(variants[-1]) == "NCCL_PROTO unset register=local"
    assert list(export_lines(variants[-1:])) == ["unset NCCL_PROTO", "export CCBENCH_REGISTER=local"]


@pytest.mark.parametrize(
    "text",
    ["vary:\n  NCCL_ALGO: [Ring, 'Ring,Tree']\n  graph: 1,2", "vary:\n- NCCL_ALGO=[Ring, 'Ring,Tree']\n- graph=1, 2"],
)
def test_a_config_file_holds_values_with_commas(tmp_path, text):
    (path := tmp_path / "tune.yaml").write_text(text)
    axes = resolve(BENCHMARK.groups, [file_layer(BENCHMARK.groups, yamlfile.load(path))]).values["vary"]
    assert [axis.values for axis in axes] == [("Ring", "Ring,Tree"), ("1", "2")]


def test_an_exported_value_stays_text():
    (variant,) = planned(vary="NCCL_ALGO=a;$(b)").listed_variants
    assert list(export_lines([variant])) == ["export NCCL_ALGO='a;$(b)'"]


@pytest.mark.parametrize(
    ("vary", "said"),
    [
        ("NCCL_ALGO", "NAME=A,B"),
        ("nccl_algo=Ring", "did you mean NCCL_ALGO"),
        ("regster=local", "did you mean register"),
        ("backend=gloo,mpi", "only graph"),
        ("graph=many", "graph 'many'"),
        ("LD_PRELOAD=a.so", "fixed for a launch"),
        ("NCCL_ALGO=[Ring", "YAML list"),
        ("A=1\nA=2", "twice"),
        ("\n".join(f"{name}=1,2,3,4,5" for name in "ABCD"), "limit of 256"),
        ("NCCL_UNSET_HERE=", "is the current setting"),
    ],
)
def test_a_bad_vary_is_refused_with_its_fix(vary, said):
    with pytest.raises(UsageError, match=said):
        planned(vary=vary)
