"""Binding: from operands and xarray objects to the IR, and from arrays back to labelled results."""
