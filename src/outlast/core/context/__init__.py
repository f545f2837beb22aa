"""What a model sees, and how that is kept within its window."""
