"""`--load gemm`: a checked matrix multiply on every device, beside whatever a benchmark measures.

`operands` have a product that is known exactly. `cpu` and `gpu` multiply them in batches, and `thread` keeps those
coming. `monitor` makes columns of all ranks' readings, and `stage` puts them into the benchmark's rows. `timeline`
sums the rows up over time. The verdict is `ccbench.verdict.compute`.
"""
