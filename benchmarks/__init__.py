"""Timings of whole processes beside their baselines. Run them with ``make bench``."""
