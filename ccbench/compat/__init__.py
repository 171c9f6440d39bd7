"""The reference tools: all that we know of each is in its folder.

A drop-in translates the tool's command line to our settings, and shows our records in its layout. An importer reads
its logs. `drop_in` and `imported` hold what they share, and `logs` hands each stretch of a log to its importer.
"""

_NCCL_TESTS = (
    "all_reduce all_gather reduce_scatter broadcast reduce alltoall alltoallv gather scatter sendrecv hypercube"
)
DROP_INS = {f"{test}_perf": "nccl_tests" for test in _NCCL_TESTS.split()} | {"hccl_demo": "hccl_demo"}
"""Each is `main(name, arguments)` in the module `run` of that folder."""


def drop_in_named(program: str) -> str | None:
    """Packages build nccl-tests a second time, with MPI and that suffix."""
    return name if (name := program.removesuffix("_mpi")) in DROP_INS else None
