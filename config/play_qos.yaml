# ros2 bag play keeps only 10 messages a topic for a subscriber that is briefly busy. Use:
#   ros2 bag play BAG --delay 2 --wait-for-all-acked 30000 --qos-profile-overrides-path play_qos.yaml
/davis/left/events: {history: keep_last, depth: 5000, reliability: reliable}
/davis/left/imu: {history: keep_last, depth: 5000, reliability: reliable}
/davis/left/image_raw: {history: keep_last, depth: 5000, reliability: reliable}
/davis/left/camera_info: {history: keep_last, depth: 5000, reliability: reliable}
/davis/left/depth_image_raw: {history: keep_last, depth: 5000, reliability: reliable}
/davis/left/depth_image_rect: {history: keep_last, depth: 5000, reliability: reliable}
/davis/right/events: {history: keep_last, depth: 5000, reliability: reliable}
/davis/right/imu: {history: keep_last, depth: 5000, reliability: reliable}
/davis/right/image_raw: {history: keep_last, depth: 5000, reliability: reliable}
/davis/right/camera_info: {history: keep_last, depth: 5000, reliability: reliable}
/davis/right/depth_image_raw: {history: keep_last, depth: 5000, reliability: reliable}
/davis/right/depth_image_rect: {history: keep_last, depth: 5000, reliability: reliable}
/davis/left/pose: {history: keep_last, depth: 5000, reliability: reliable}
/davis/left/odometry: {history: keep_last, depth: 5000, reliability: reliable}
/visensor/left/image_raw: {history: keep_last, depth: 5000, reliability: reliable}
/visensor/left/camera_info: {history: keep_last, depth: 5000, reliability: reliable}
/visensor/right/image_raw: {history: keep_last, depth: 5000, reliability: reliable}
/visensor/right/camera_info: {history: keep_last, depth: 5000, reliability: reliable}
/visensor/imu: {history: keep_last, depth: 5000, reliability: reliable}
/visensor/cust_imu: {history: keep_last, depth: 5000, reliability: reliable}
/velodyne_point_cloud: {history: keep_last, depth: 5000, reliability: reliable}
/velodyne_points: {history: keep_last, depth: 5000, reliability: reliable}
/tf: {history: keep_last, depth: 5000, reliability: reliable}
