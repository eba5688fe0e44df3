"""One node: its configuration, how it finds its cluster or recovers, its service and daemon."""
