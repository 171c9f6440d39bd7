"""nccl-tests and rccl-tests.

The drop-ins are `flags`, `run`, `lines` and `view`. `text_log` and `json_log` read logs, and `rows` makes them ours.
"""
