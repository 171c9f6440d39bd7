"""The commands. Those that measure are built from the registry, and none holds a policy."""
