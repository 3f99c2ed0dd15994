"""A simulated MVSEC rig with exact truth."""
