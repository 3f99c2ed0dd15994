"""Calibration files: finding, reading and writing each dialect."""
