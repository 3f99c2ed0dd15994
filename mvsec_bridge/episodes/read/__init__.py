"""Reading the tables of an episode."""
