"""The commands: each turns settings into a launch or an analysis, and picks a view."""
