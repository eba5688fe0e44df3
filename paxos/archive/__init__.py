"""A cluster's state outside the cluster: backup, restore, comparison and replay."""
