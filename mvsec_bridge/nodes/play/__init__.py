"""The player, and how nodes keep in step with it."""
