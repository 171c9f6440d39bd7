#!/bin/bash
# Tests one group of nodes, and keeps the result for `ccbench fleet`. next-groups.sh submits it. By hand:
#   sbatch --nodelist gpu[01-04] --nodes 4 --gpus-per-node 8 deploy/slurm/group.sbatch RESULTS
# Keep the test the same from day to day: runs are held to equal runs, and only the same test clears a host.
#SBATCH --job-name=ccbench-group
#SBATCH --exclusive
#SBATCH --time=10
#SBATCH --no-requeue
set -uo pipefail
jsonl=${1:?name the folder of the results}/group-${SLURM_JOB_ID:?submit this script with sbatch}.jsonl

# A rank for each GPU, or two on a CPU node. ccbench ends its own ranks, after it has named the one at fault.
# NCCL must see the other GPUs of the node, which --gpus-per-task would hide.
exec srun --ntasks-per-node "${SLURM_GPUS_ON_NODE:-2}" --kill-on-bad-exit=0 --cpu-bind=none --gpu-bind=none \
    ccbench all_reduce --size "${SIZE:-1G}" --jsonl "$jsonl"
