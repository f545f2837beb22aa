"""Following a run in the terminal as it works."""
