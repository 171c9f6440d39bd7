"""What every layer shares: errors, findings, units, element types, topology and the communicator protocol."""

__version__ = "0.3.0"
