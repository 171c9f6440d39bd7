# A night of checked traffic. The summary gives each row's worst, median and best time, and lists the dips.
#   srun ccbench --config configs/run/soak.yaml --jsonl soak.jsonl
test: [all_reduce, all_to_all]
size: [1M, 256M]
duration: 8h
timeout: 5m # without progress
