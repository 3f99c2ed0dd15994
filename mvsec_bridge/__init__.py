"""Stereo event cameras, live or from files, to rectified depth and Parquet episodes."""
