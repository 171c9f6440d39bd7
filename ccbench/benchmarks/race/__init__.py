"""A launch with --impl, in which an implementation that raises, crashes or hangs costs only its own rows.

While an implementation runs, the subject of the workers' progress starts with its name. When the workers fail, the
controller on rank 0 reads that name, and starts fresh ones with a list of the setbacks so far. They skip the rows that
are written, and report the failed ones as such. A crash may come from a thread that a rival left running, so the fresh
workers first run each rival alone in that case. If none crashes then, the one whose turn it was keeps the blame.
"""
