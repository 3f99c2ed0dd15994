"""Frames that are cropped, flipped or resized, with all their parts in agreement."""
