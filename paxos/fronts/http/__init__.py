"""The HTTP side of a node: documents, health, metrics and the status page. See docs/http.md."""
