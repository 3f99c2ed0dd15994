"""A simulated recording in each file format."""
