"""Guards look at a run between turns, and warn the model or stop the run. Each is a small pure unit."""
