"""Where work runs: executors, queues and the settings of a process."""
