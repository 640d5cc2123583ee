"""Numba loops over plain arrays: no Arrow, no names."""
