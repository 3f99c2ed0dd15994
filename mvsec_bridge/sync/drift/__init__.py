"""Drift between the left event camera's clock and the host's, followed as the samples come."""
