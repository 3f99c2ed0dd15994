"""Small files that people type or save: YAML and tables."""
