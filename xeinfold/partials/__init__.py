"""Partial results as users see them: states as Datasets, and `partial`, `merge` and `finish`."""
