"""The nearest-neighbour kernel: a tree of boxes around the sources, and a search of it for each target."""
