"""Tool calls: judging, deciding, running and recovering them."""
