"""Message bytes to samples and back, without ROS."""
