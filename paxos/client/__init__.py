"""One I/O-free core, operations written once, and three thin fronts."""
