"""A cluster's state outside the cluster: backup, archive, restore, comparison and replay."""
