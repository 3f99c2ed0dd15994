"""An episode as a sequence of DSEC."""
