"""Parquet pages, footers and journals, whatever the table."""
