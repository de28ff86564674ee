"""Runs: scheduling tasks, storing rows and summarising them."""
