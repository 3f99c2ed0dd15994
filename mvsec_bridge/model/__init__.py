"""Typed values: samples, streams, plans, settings, limits and errors."""
