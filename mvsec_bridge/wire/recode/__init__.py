"""A serialised message in another form: for the other ROS, or without its data and with it."""
