"""The logic behind the launch files."""
