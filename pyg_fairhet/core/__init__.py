"""Building blocks that every other subpackage shares."""
