"""What agents say and do, and what a run stores of it: messages, events and rows."""
