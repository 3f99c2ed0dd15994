"""The calibrations of DSEC, TUM-VIE and VECtor, each of which is spread over several files."""
