"""Building agents from files and options."""
