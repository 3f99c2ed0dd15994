# Settings for MVSEC's sequences, for --config, config:= or --params-file.
# MVSEC's topic names are the defaults, so a sequence that lacks a sensor needs no change.
/**:
  ros__parameters:
    dataset: mvsec
    anchor: auto          # ground-truth depth, else lidar, else the left image
    depth: auto
    pose_source: auto     # /davis/left/pose, else /davis/left/odometry
    slop: 0.025
    max_lag: 2.0
    max_pose_gap: 0.25
    # calibration: indoor_flying_calib.zip    # with --config or config:=, relative to this file
    # time_offsets:
    #   depth_rect_left: 0.225
