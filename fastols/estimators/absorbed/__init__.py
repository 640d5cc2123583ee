"""Absorbed effects: the fit with a dummy for each level, which never builds the dummies."""
