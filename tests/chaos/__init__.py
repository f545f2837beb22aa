"""A seeded campaign of faults against real workers, a real Temporal server and a real PostgreSQL."""
