"""Kernels: LLVM vector code generated from a `Program`, and compiled by Numba."""
