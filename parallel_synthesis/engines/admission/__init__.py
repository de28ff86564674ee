"""Keeps a local engine's questions within its KV pool: which may start, and which must pause."""
