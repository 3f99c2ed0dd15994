"""The larger choices of a plan: its calibration, and the source of its poses."""
