#!/bin/bash
# Starts a job only if its nodes pass `ccbench preflight`, and keeps the result for `ccbench fleet`.
#   sbatch --nodes 16 --gpus-per-node 8 --ntasks-per-node 8 deploy/slurm/guarded-job.sbatch python train.py
set -uo pipefail
results=${RESULTS:-ccbench-results}
mkdir -p "$results" || exit 2

# The job and ccbench both meet there, one after the other.
MASTER_ADDR=$(scontrol show hostnames "${SLURM_JOB_NODELIST:?submit this script with sbatch}" | head -n 1)
export MASTER_ADDR MASTER_PORT=${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 9000))}

# NCCL must see the other GPUs of the node, which --gpus-per-task would hide.
exec srun --gpu-bind=none ccbench preflight --budget 10s --jsonl "$results/preflight-$SLURM_JOB_ID.jsonl" -- "$@"
