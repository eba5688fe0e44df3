"""The ways in which clients reach a group. The group knows nothing of them."""
