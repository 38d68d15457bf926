"""Formulas as users write them: operands, pair helpers and aggregates. They hold no data yet."""
