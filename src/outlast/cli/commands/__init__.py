"""One module for each group of commands: their options and help. The work is imported on use."""
