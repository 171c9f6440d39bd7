"""What `--impl` names: backends, torch's symmetric memory, and users' own functions.

Each is opened as an `Implementation`, which a benchmark measures as it would the job's backend.
"""
