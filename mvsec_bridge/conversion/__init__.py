"""Files to episodes: wires each recording's source to the pipeline and the dataset writer."""
