"""The benchmarks, one to a file: their tasks, how answers are asked for and found, and what makes one right."""
