"""What a run may do: rules, and the ruling on a call."""
