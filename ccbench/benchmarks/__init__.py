"""The measurements. Each yields records and prints nothing."""
