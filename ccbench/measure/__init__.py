"""The life of a row: the engine, its policies, clocks, observers and statistics, and the check of the data."""
