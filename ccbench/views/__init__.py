"""The parts that every benchmark's output is made of: terminal tables, grids and charts."""
