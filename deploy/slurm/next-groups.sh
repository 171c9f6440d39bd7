#!/bin/bash
# Runs the groups that `ccbench fleet --next N` prints, round after round, and then shows each host's status.
#   deploy/slurm/next-groups.sh RESULTS N [FLAG...]
# RESULTS is a folder that all nodes share, and the flags are fleet's, such as --inventory hosts.txt --max-age 7d.
# Run it where sbatch works, such as from cron on a login node. It waits for its jobs, and exits with fleet's code.
# Give sbatch its options as variables: SBATCH_GPUS_PER_NODE=8, and SBATCH_PARTITION or SBATCH_ACCOUNT if you need them.
set -uo pipefail
if [ $# -lt 2 ]; then
    echo "usage: $0 RESULTS N [FLAG...]" >&2
    exit 2
fi
results=$1 size=$2
shift 2
job=${GROUP_JOB:-$(dirname "$0")/group.sbatch}
rounds=${ROUNDS:-4}                  # one pass over the hosts that need a run, and three to settle the suspects
deadline=${DEADLINE:-now+120minutes} # Slurm drops a job that cannot end by then, as on a node that is down
logs=${LOGS:-ccbench-logs}           # not in RESULTS, where fleet would read them
mkdir -p "$results" "$logs" || exit 2

for round in $(seq "$rounds"); do
    groups=$(ccbench fleet "$results" "$@" --next "$size")
    code=$?
    case $code in
        0 | 1 | 4 | 5) ;; # verdicts
        *) exit $code ;;
    esac
    [ -n "$groups" ] || break
    echo "round $round: $(wc -l <<< "$groups") groups of $size" >&2
    # No host is in two groups, so all can run at once. A job that fails is a result, and stops nothing.
    for hosts in $groups; do
        sbatch --wait --quiet --nodelist="$hosts" --nodes="$size" --deadline="$deadline" \
            --output="$logs/group-%j.log" "$job" "$results" &
    done
    wait
done
exec ccbench fleet "$results" "$@"
