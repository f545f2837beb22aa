"""What callers, the workflow and its activities say to each other."""
