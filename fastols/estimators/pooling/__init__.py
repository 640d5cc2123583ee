"""Pooling: coefficients that are drawn toward those of the other groups."""
