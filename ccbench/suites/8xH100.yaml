# Judges each node of eight H100 alone, on any number of nodes. It says nothing of the network between them.
#   srun --ntasks-per-node 8 ccbench accept 8xH100 --jsonl accept.jsonl --exclude-file bad-hosts
#
# The source runs nccl-tests on one node with -b and -e at this size, float, sum and the data checked, and holds the
# mean of the two placements to the limit. Here every row must meet it. This suite has never run on such a node.
# The source leaves the choice of algorithm to NCCL, which reduces in the NVSwitch (NVLS). With NCCL_ALGO=Ring or
# NCCL_NVLS_ENABLE=0 in the environment, a healthy node is too slow for this limit.
name: 8xH100
device: cuda
device_name: H100
min_ranks: 8
checks:
  - name: each node alone, all_reduce at 16G
    source: github.com/Azure/azurehpc-health-checks at 0e0a1ac, conf/nd96isr_h100_v5.conf
    test: all_reduce
    dtype: float
    op: sum
    size: 16G
    measure: bw
    split: node
    min_ranks: 8
    min_busbw: 460
