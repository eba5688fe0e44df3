"""The document store: one state machine, on the interface that users get."""
