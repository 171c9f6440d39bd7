#!/bin/sh
# slurm.conf:  Prolog=/etc/slurm/ccbench/prolog.sh, with health_check.py beside it. Edit the next three lines.
SUITE=smoke
LOG=/var/log/ccbench-health.log
export PATH=/opt/ccbench/bin:/usr/local/bin:/usr/bin:/bin # a prolog gets none; ccbench, python3 and Slurm's commands

# Slurm drains a node whose prolog fails in any way, so only the code for a fault gets through.
python3 "$(dirname "$0")/health_check.py" "$SUITE" --log "$LOG"
[ $? -ne 75 ]
