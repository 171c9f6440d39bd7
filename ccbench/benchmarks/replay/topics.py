"""The topics of a replay's findings."""

MISSING_RANK = "missing_rank"  # of a job that hung, like the next two
MISMATCH = "mismatch"
UNFINISHED = "unfinished"
STRAGGLER = "straggler"  # the others wait for it in every step
INTERMITTENT_RANK = "intermittent_rank"  # in some steps
LATE_CALLS = "late_calls"  # by the hosts' clocks, which are all that a dump without durations has
SLOWER_THEN = "slower_during_job"
SLOWER_NOW = "slower_now"
UNDECIDED = "undecided"
BUCKETS = "buckets"
