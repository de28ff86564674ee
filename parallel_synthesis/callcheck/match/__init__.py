"""Exact tool match, as in the eval-protocol example."""
