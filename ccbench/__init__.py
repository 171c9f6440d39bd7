"""A collective-communication benchmark."""

__version__ = "0.1.0"
