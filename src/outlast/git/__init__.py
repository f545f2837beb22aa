"""Reading a git repository: where its data is, what it tracks and what it ignores."""
