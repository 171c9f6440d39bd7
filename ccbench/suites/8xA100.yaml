# Judges each node of eight A100 alone, on any number of nodes. It says nothing of the network between them.
#   srun --ntasks-per-node 8 ccbench accept 8xA100 --jsonl accept.jsonl --exclude-file bad-hosts
#
# The source runs nccl-tests on one node with -b and -e at this size, float, sum and the data checked, and holds the
# mean of the two placements to the limit. Here every row must meet it. This suite has never run on such a node.
# This is the size for 40 GB GPUs; the source has the same limit at 16G for those with 80 GB.
name: 8xA100
device: cuda
device_name: A100
min_ranks: 8
checks:
  - name: each node alone, all_reduce at 8G
    source: github.com/Azure/azurehpc-health-checks at 0e0a1ac, conf/nd96asr_v4.conf
    test: all_reduce
    dtype: float
    op: sum
    size: 8G
    measure: bw
    split: node
    min_ranks: 8
    min_busbw: 228
