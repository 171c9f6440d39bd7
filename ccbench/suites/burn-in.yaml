# Does the hardware stay right while it is hot? Every device multiplies matrices, and each product is checked, while
# the collectives run and their data is checked. It takes 30 minutes, and sets no speed limit.
#   srun --ntasks-per-node 8 ccbench accept burn-in --jsonl burn-in.jsonl --html burn-in.html --exclude-file bad-hosts
#
# Each node runs alone first, so that wrong data there names its host. For a longer burn-in, copy this file and raise
# the durations.
name: burn-in
checks:
  - name: each node alone, under load
    test: all_reduce, all_to_all
    size: 256M
    split: node
    load: gemm
    duration: 10m
  - name: all nodes, under load
    test: all_reduce, all_to_all
    size: 256M
    load: gemm
    duration: 20m
