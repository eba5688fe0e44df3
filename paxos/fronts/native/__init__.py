"""The protocol that the project's own clients speak. See docs/protocol.md."""
