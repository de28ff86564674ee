"""The run folder: its settings, rows and journal, in our formats and the paper's."""
