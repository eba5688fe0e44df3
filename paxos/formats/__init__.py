"""What travels between processes or goes into the log. Each format has one module."""
