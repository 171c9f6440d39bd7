#!/bin/bash
# Runs a suite on every GPU of the nodes, and keeps the results in ./ccbench-JOBID/. ccbench must be on PATH.
#   sbatch --nodes 16 --gpus-per-node 8 deploy/slurm/accept.sbatch SUITE [FLAG...]
#SBATCH --job-name=ccbench
#SBATCH --output=ccbench-%j.log
#SBATCH --exclusive
#SBATCH --time=30
#SBATCH --no-requeue
set -uo pipefail
results=ccbench-${SLURM_JOB_ID:?submit this script with sbatch}
mkdir -p "$results" || exit 2

# A rank for each GPU, or two on a CPU node, unless sbatch was told a number.
ranks=()
[ -n "${SLURM_NTASKS:-}${SLURM_NTASKS_PER_NODE:-}" ] || ranks=(--ntasks-per-node "${SLURM_GPUS_ON_NODE:-2}")

trap : TERM # at the time limit or scancel, stay to write the page
# ccbench ends its own ranks, after it has named the one at fault, and binds each near its device.
# NCCL must see the other GPUs of the node, which --gpus-per-task would hide.
srun "${ranks[@]}" --kill-on-bad-exit=0 --cpu-bind=none --gpu-bind=none ccbench accept "${1:-smoke}" "${@:2}" \
    --jsonl "$results/run.jsonl" --csv "$results/checks.csv" \
    --junit "$results/junit.xml" --exclude-file "$results/bad-hosts"
code=$?

if [ -s "$results/run.jsonl" ]; then
    ccbench report "$results/run.jsonl" --html "$results/report.html" > /dev/null || code=$((code ? code : 3))
fi
exit $code
