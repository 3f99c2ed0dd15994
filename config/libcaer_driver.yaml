# For both cameras of libcaer_stereo.launch.py, which sets the serial numbers and the master.
/**:
  ros__parameters:
    device_type: davis
    encoding: libcaer     # libcaer_cmp puts some events on wrong rows
    event_message_time_threshold: 0.001
    dvs_enabled: true
    aps_enabled: true     # frames add noise events; stereo_rig.yaml says how to do without
    imu_acc_enabled: true
    imu_gyro_enabled: true
    imu_send_queue_size: 1000
