"""The models and tools of other frameworks, under Outlast's policy and journal. Each adapter has an extra."""
