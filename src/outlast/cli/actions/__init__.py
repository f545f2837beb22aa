"""What each command does. `commands` has their options."""
