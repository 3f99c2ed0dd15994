"""What the recorder and the bridge share: from topics to the pipeline, and back."""
