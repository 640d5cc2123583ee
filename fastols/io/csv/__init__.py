"""Delimited text: where its table is, its rows in chunks, and the types of its columns."""
