"""The thinking of a link scan: which pairs, what is slow, what explains it, and what to measure again."""
