"""`ccbench report`: stored runs as tables, as Markdown or as a page."""
