"""The edge editors: which pairs of nodes are linked or unlinked."""
