"""What a run may spend, and what a call costs."""
