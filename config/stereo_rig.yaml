# Settings for a live pair of DAVIS cameras. A topic named here is reported if it never appears.
/**:
  ros__parameters:
    topics:
      events_left: /davis/left/events
      events_right: /davis/right/events
      # lidar: /velodyne_points
      # Frames follow the left image, or else a 20 Hz clock. If the drivers take no images, add:
      # image_left: none
      # image_right: none
