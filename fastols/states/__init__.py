"""Reduce rows to states, merge those, and make them accurate."""
