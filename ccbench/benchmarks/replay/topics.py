"""The topics of a replay's findings."""

# A job that hung:
MISSING_RANK = "missing_rank"  # a rank never made a call that others wait in
FROZEN_RANK = "frozen_rank"  # a rank does not see its calls finish, as after a GPU error
MISMATCH = "mismatch"  # the ranks made different calls, or made them in different orders
UNFINISHED = "unfinished"  # calls are unfinished, and no rank shows as the cause

# Whom the other ranks wait for:
STRAGGLER = "straggler"  # the same rank, in every step
INTERMITTENT_RANK = "intermittent_rank"  # the same rank, in some steps
MOVING_STRAGGLER = "moving_straggler"  # another rank from step to step
HEAVY_STAGE = "heavy_stage"  # a stage of a pipeline, because of how the model is split
CHECKPOINT = "checkpoint"  # rank 0, at regular steps
LATE_CALLS = "late_calls"  # a rank that is late by the hosts' clocks, which is all that a dump without durations shows

# The replay against the job:
SLOWER_THEN = "slower_during_job"
SLOWER_NOW = "slower_now"
UNDECIDED = "undecided"
BUCKETS = "buckets"  # the step is quicker with its calls joined

NOT_COVERED = "not_covered"  # the files do not show all of the job
