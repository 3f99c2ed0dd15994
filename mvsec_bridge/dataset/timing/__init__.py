"""Time offsets between streams, measured from the motion that they saw."""
