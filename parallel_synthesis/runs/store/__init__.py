"""The run folder: its spec, rows and journal."""
