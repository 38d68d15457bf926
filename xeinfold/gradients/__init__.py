"""Gradients: a fold's derivative, as a few more folds."""
