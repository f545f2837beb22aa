"""What every step is given: its worker, its run and its attempt."""
