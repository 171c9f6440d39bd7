"""Reads what a job recorded. `files` tells the formats apart, and each format's module gives `RankTrace`s."""
