"""A study: a grid of runs that share their workers, their models and one budget."""
