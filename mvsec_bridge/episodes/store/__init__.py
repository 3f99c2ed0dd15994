"""Keeping a dataset whole: locks, staging, recovery and verification."""
