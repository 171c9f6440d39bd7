"""Settings, their units and the files that hold them."""
