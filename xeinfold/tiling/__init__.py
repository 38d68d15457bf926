"""Choosing the strategy of each stage, and the tiles that its kernel visits."""
