"""What the report and the measuring of clocks both read an episode with."""
