"""What each release stored, and the tests that today's code still reads it."""
