"""What every layer shares: errors, findings, units, element types, topology and the communicator protocol."""
