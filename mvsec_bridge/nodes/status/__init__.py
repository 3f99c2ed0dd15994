"""How a running node shows that it is going well: statuses, the display and the preview."""
