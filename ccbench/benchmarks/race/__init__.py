"""A launch with --impl, in which a candidate that raises, crashes or hangs costs only its own rows.

While a candidate runs, the subject of the workers' progress starts with its name. When the workers fail, the controller
on rank 0 reads that name, and starts fresh workers with a list of the failures so far. They skip the rows that are
already written, and write `failed` rows for that candidate.

A crash in one candidate's turn may come from a thread that another left running. So the fresh workers first run each
candidate alone. If one crashes then, the crash was its own. If none does, the one whose turn it was keeps the blame.
"""
