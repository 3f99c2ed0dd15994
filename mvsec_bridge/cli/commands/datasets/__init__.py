"""Commands that work on a dataset."""
