"""Runs the production nodes and clients on a simulated network, disks and clocks."""
