"""From samples to rows: planning, clocks, matching, rendering and episode cuts."""
