"""The ways to decide whether an answer is right, one to a file."""
