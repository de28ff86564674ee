"""One reader a file format. They run in a child process; see `__main__`."""
