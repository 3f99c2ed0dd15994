"""Depth and poses from lidar sweeps."""
