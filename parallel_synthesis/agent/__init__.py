"""One agent: its prompts, the reading of its replies, and its tool loop."""
