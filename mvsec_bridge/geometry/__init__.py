"""Space: calibration, rectification, lidar depth, flow and gravity."""
