"""What a run is: its settings, where they come from, and how two runs differ."""
