"""Whether a recording can be used, as figures and as a page."""
