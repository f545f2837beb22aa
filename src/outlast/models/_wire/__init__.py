"""The three wire formats: Anthropic Messages, Chat Completions and Responses. `base` has what they share."""
