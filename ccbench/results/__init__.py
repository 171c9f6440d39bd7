"""Typed records and the files that hold them."""
