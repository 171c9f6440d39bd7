"""Buffers, the timing loop, the data check and statistics."""
