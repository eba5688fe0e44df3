"""What travels between processes, each message defined once."""
