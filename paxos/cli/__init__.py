"""The `paxos` command: one module per family of verbs."""
