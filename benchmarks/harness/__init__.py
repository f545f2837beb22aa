"""What benchmarks share: child processes, a fast model server and a description of the machine."""
