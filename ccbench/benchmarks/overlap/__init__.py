"""`ccbench overlap`: a GEMM and its collective, one after the other and pipelined.

`patterns` writes each way as a list of steps, `lanes` runs and times such a list, and `run` measures a row.
"""
