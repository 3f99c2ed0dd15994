"""Writing the tables of an episode."""
