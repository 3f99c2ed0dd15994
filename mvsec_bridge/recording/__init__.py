"""A live recording without ROS: its backlog, the spool behind it, and the way into a pipeline."""
