"""Recordings that are a folder, or an archive, of text files and pictures."""
