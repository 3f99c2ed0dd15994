"""DSEC, M3ED, TUM-VIE and VECtor, whose sequences are each spread over several downloads."""
