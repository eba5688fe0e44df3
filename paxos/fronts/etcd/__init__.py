"""Serves the documents in etcd's v3 API, as gRPC and as JSON. See docs/etcd.md."""
