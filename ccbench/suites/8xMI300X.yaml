# Judges each node of eight MI300X alone, on any number of nodes. It says nothing of the network between them.
#   srun --ntasks-per-node 8 ccbench accept 8xMI300X --jsonl accept.jsonl --exclude-file bad-hosts
#
# The first source runs rccl-tests on one node with -b and -e at this size, float, sum and the data checked, and holds the
# mean of the two placements to the limit. Here every row must meet it. This suite has never run on such a node.
name: 8xMI300X
device: cuda
device_name: MI300X
min_ranks: 8
checks:
  - name: each node alone, all_reduce at 16G
    source: github.com/Azure/azurehpc-health-checks at 0e0a1ac, conf/nd96isr_mi300x_v5.conf
    test: all_reduce
    dtype: float
    op: sum
    size: 16G
    measure: bw
    split: node
    min_ranks: 8
    min_busbw: 314
  - name: each node alone, all_reduce at 8G in place
    source: github.com/ROCm/system-acceptance-docs at 23e7312, docs/common/rccl-benchmarking.md
    test: all_reduce
    dtype: float
    op: sum
    size: 8G
    measure: bw
    placement: in
    split: node
    min_ranks: 8
    min_busbw: 304
