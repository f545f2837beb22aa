"""Model calls: their prompts, their bills, and those beside the conversation."""
