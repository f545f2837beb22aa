"""Pure types and decisions. Nothing here does I/O, so workflows and tests use it directly."""
