"""The reference tools: all that we know of each is in its folder.

A drop-in translates the tool's command line to our settings, and shows our records in its layout. An importer reads
its logs. `drop_in` and `imported` hold what they share, and `logs` hands each stretch of a log to its importer.
"""
