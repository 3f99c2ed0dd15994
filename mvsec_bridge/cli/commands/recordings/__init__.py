"""Commands that read or write recordings in files."""
