"""What travels between processes or goes into the log. A membership encodes itself."""
