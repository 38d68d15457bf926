"""The kernel for quantiles."""
