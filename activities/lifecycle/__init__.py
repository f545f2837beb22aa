"""Beginning a run, preparing its workspace, its sub-agents, and its ending."""
