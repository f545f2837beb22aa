"""Reading what a model writes: calls and typed answers."""
