"""One agent: its loop, its context budget and its deadline."""
