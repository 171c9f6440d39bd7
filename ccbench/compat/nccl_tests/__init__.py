"""nccl-tests and rccl-tests.

The drop-ins are `flags`, `run` and `view`. `text_log` and `json_log` read logs, and `rows` makes them ours.
"""
