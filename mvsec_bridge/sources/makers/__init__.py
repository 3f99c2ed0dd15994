"""The files that camera makers' own software records."""
