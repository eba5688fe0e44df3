"""State machines, and the executor that applies the log to one."""
