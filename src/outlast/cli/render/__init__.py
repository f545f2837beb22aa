"""Records as lines to print. Nothing here does I/O."""
