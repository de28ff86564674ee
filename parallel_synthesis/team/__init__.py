"""Workers and their synthesizer: the agent loop, the prompts, and one file for each method."""
