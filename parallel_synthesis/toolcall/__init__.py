"""Keeps the command `python -m parallel_synthesis.toolcall.analyze_logs`."""
