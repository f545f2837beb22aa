"""The tools that `files()` returns, and their workings."""
