"""A frame as one picture, for notebooks and videos."""
