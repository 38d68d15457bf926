"""Equations that turn a fold into stages with the same result and less work."""
