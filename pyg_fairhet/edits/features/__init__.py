"""The feature repairs: what changes in ``x``."""
