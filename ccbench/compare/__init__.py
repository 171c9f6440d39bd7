"""`ccbench compare`: did it get slower, and what changed?"""
