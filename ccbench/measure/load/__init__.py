"""`--load gemm`: a checked matrix multiply on every device, beside whatever a benchmark measures.

- `operands` makes two matrices whose product is known exactly.
- `cpu` and `gpu` multiply them in batches, and `thread` keeps the batches coming.
- `monitor` turns all ranks' readings into columns, and `stage` adds those to the benchmark's rows.
- `timeline` sums the rows up over time.

`ccbench.verdict.compute` decides who is to blame for a wrong product.
"""
