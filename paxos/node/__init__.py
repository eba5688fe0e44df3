"""The Twisted side: protocols for each role, the replica that joins them, and the daemon."""
