"""Time: clock jumps, nearest samples, event order, pose interpolation and TUM association."""
