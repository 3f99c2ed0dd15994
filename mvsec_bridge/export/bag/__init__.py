"""An episode as ROS messages again, for a bag or for the player."""
