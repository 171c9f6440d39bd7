"""The records of a run, their files, and runs as they are read back. Nothing here knows a benchmark."""
