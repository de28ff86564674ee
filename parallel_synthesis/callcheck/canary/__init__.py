"""Canary conversations: log what a model calls, and compare two logs."""
