"""Kernels for absorbed effects: sums by level, the graph of levels, and its normal equations."""
