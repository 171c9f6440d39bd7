"""The communication in a profiler trace that torch recorded as no call of a process group.

Symmetric memory, vLLM's custom all-reduce, DeepEP, NVSHMEM and MSCCL run kernels of their own. NCCL's kernels name no
call in a CUDA graph, or where a program calls NCCL itself. An old torch gives a call's name and size, but no group.
"""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

import msgspec

from ccbench.benchmarks.replay.traces.profiler_events import Event, arguments_of, elements_of
from ccbench.benchmarks.replay.traces.rank_trace import NO_TIME, LeftOutCall, TraceError, our_dtype, our_test
from ccbench.benchmarks.replay.workload import SHARDED
from ccbench.core.dtypes import DTYPES

_COLLECTIVE = re.compile(r"all_?reduce|all_?gather|reduce_?scatter|all_?to_?all")
_LIBRARY = re.compile(r"(?<!c)ccl|(nv|roc|i)shmem|deep_?ep|multimem|symm(etric)?_?mem|cross_device_")
_OPERATORS = ("symm_mem::", "_C_custom_ar::")
# The advice for the two reasons why a trace has no group for a call.
_OWN_KERNELS = "run them through torch's process groups, outside CUDA graphs"
_NO_GROUP = "use a newer torch or NCCL's logs, which say which ranks took part"


class _Links(msgspec.Struct):
    operator: int = msgspec.field(name="External id", default=0)
    launch: int = msgspec.field(name="correlation", default=0)


_links = msgspec.json.Decoder(_Links).decode


@lru_cache(maxsize=4096)
def _function_name(kernel: str) -> str:
    """A kernel's name without its template and function arguments, since any word may occur in those."""
    return re.split(r"[<(]", kernel.removeprefix("void ").replace("(anonymous namespace)::", ""))[0][:80]


@lru_cache(maxsize=4096)
def _communicates(kernel: str) -> bool:
    name = _function_name(kernel).lower()
    # torch.compile names a kernel that only computes after the operators around it.
    return not name.startswith("triton_") and bool(_LIBRARY.search(name) or _COLLECTIVE.search(name))


def _test_in(name: str) -> str:
    found = _COLLECTIVE.search(name.lower())
    return our_test(found[0] if found else name.rpartition(":")[2])


class _Spans:
    """Events that do not nest, to be found by thread and time."""

    def __init__(self, events: Sequence[Event]) -> None:
        self._by_thread: dict[int | str, list[Event]] = defaultdict(list)
        for event in sorted(events, key=lambda event: event.ts):
            self._by_thread[event.tid].append(event)

    def around(self, inner: Event) -> Event | None:
        own = self._by_thread[inner.tid]
        middle_us = inner.ts + inner.dur / 2
        at = bisect(own, middle_us, key=lambda event: event.ts)
        return own[at - 1] if at and middle_us <= own[at - 1].ts + own[at - 1].dur else None


def left_out_calls(events: list[Event], timed: Sequence[Event], has_calls: bool) -> Iterator[LeftOutCall]:
    """`timed` are the kernels of the calls that were read, and the annotations that span a batch's kernel."""
    counted, batches = set(map(id, timed)), _Spans([event for event in timed if event.cat != "kernel"])
    kernels = [e for e in events if e.cat.lower() == "kernel" and id(e) not in counted and not batches.around(e)]
    operators = {_links(e.args).operator: e for e in events if e.name.startswith(_OPERATORS) and e.cat == "cpu_op"}
    by_operator: dict[int, list[Event]] = defaultdict(list)
    unexplained = []
    for kernel in kernels:
        if operators and (operator := _links(kernel.args).operator) in operators:
            by_operator[operator].append(kernel)
        elif _communicates(kernel.name):
            unexplained.append(kernel)
    for operator, event in operators.items():
        if by_operator[operator] or _test_in(event.name):
            yield _call(event, event, by_operator[operator], _OWN_KERNELS)
    if unexplained or not has_calls:
        yield from _of_annotations(events, unexplained, has_calls)


def _of_annotations(events: list[Event], kernels: list[Event], has_calls: bool) -> Iterator[LeftOutCall]:
    """A kernel belongs to the annotation, such as `nccl:all_reduce`, within which it was launched."""
    annotations = [e for e in events if e.name.startswith("nccl:") and e.cat != "gpu_user_annotation"]
    launches = {_links(e.args).launch: e for e in events if "LaunchKernel" in e.name} if annotations else {}
    spans, operators = _Spans(annotations), _Spans([e for e in events if e.name.startswith("c10d::")])
    by_annotation: dict[int, list[Event]] = defaultdict(list)
    for kernel in kernels:
        launch = launches.get(_links(kernel.args).launch)
        if launch and (annotation := spans.around(launch)):
            by_annotation[id(annotation)].append(kernel)
        else:  # NCCL names a kernel after one of the calls that it may run, so the name gives no collective
            yield LeftOutCall(_function_name(kernel.name), _OWN_KERNELS, kernel.dur)
    for annotation in annotations:
        if id(annotation) in by_annotation or (not has_calls and _test_in(annotation.name)):
            yield _call(annotation, operators.around(annotation), by_annotation[id(annotation)], _NO_GROUP)


def _call(event: Event, operator: Event | None, kernels: Sequence[Event], advice: str) -> LeftOutCall:
    test = _test_in(event.name)
    duration_us = sum(kernel.dur for kernel in kernels) if kernels else NO_TIME
    # A collective that divides a buffer shows its size only where the operator has both its output and its input.
    if test in SHARDED or test == "all_to_all":
        tensors = _tensors(operator) if operator and operator is not event else []
        tensors = tensors if len(tensors) == 2 else []
    else:
        tensors = _tensors(event)[:1] if test else []
    size_bytes, dtype = max(tensors, default=(0, ""))
    return LeftOutCall(event.name[:80], advice, duration_us, test, dtype, size_bytes)


def _tensors(event: Event) -> list[tuple[int, str]]:
    """The bytes and type of those of its first two arguments that are tensors."""
    arguments, found = arguments_of(event.args), []
    for dims, torch_name in zip((arguments.dims or [])[:2], arguments.types, strict=False):
        try:
            dtype, scale = our_dtype(torch_name)
        except TraceError:
            continue
        found.append((elements_of(dims) * scale * DTYPES[dtype].size_bytes, dtype))
    return found
