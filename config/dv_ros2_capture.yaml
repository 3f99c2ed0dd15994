# For both cameras of dv_stereo.launch.py, which sets their names and who syncs whom.
/**:
  ros__parameters:
    time_increment: 10000  # microseconds of events in a message; the driver queues only 10
    events: true
    frames: true
    imu: true
    triggers: true
    noise_filtering: false
    transform_imu_to_camera_frame: false
