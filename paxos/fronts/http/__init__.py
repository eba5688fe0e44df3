"""The HTTP side of a node: documents, health, metrics and the status page. See docs/http.md."""

from paxos.fronts.http.site import make_site

__all__ = ["make_site"]
