#!/bin/sh
# Install health_check.py beside this file, edit the three settings, and write in slurm.conf:
#   Prolog=/etc/slurm/ccbench/prolog.sh
#   PrologFlags=Alloc    (without it, srun gives up on a prolog that takes longer than MessageTimeout)
SUITE=smoke
LOG=/var/log/ccbench-health.log
export PATH=/opt/ccbench/bin:/usr/local/bin:/usr/bin:/bin # a prolog gets none; ccbench, python3 and Slurm's commands

# Slurm drains a node whose prolog fails in any way, so only the code for a fault gets through.
python3 "$(dirname "$0")/health_check.py" "$SUITE" --log "$LOG"
[ $? -ne 75 ]
