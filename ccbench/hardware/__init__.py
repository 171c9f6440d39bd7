"""What the system and the vendors' management libraries say of a host: inventory and counters."""
