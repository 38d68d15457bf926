"""Planning: from folds to stages, kernel descriptions, tiles and tasks. It reads labels and shapes, never data."""
