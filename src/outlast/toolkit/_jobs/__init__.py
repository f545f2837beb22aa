"""Running commands, and what lasts between those of a run. Nothing here knows a policy or a workspace."""
