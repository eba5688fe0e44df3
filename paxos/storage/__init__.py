"""What a node keeps on disk: its identity, the acceptor log and the applied state."""
