"""The network side of a node: the role protocols, its peers, its clock and its threads."""
