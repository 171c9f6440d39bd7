"""Declaring settings, and resolving them from flags, variables and YAML."""
