"""The link scan."""
