"""Parallel tool-using agents, merged from their text or straight from their KV caches."""
