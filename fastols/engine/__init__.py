"""Passes over the rows: build designs, split the work, and run the kernels on threads."""
