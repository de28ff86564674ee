"""Figures from stored rows: summaries, statistics and comparisons."""
