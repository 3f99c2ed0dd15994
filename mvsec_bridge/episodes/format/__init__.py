"""What a dataset is: its tables, its manifests and its card."""
